"""What the supervisor and the probe say to each other.

The probe connects and sends `(pid, forked)`. From then on the supervisor sends a byte for the request, then
its arguments, and the probe answers `(result, None)` or `(None, reason)`. Values are builtin ones, marshalled.
"""

import marshal

ADDRESS_VARIABLE = "STANCH_ADDRESS"
STEP_VARIABLE = "STANCH_STEP"

SAMPLE, SNAPSHOT, OPEN_WINDOW, CLOSE_WINDOW, ORIGINS, DEVICE_WINDOW, VERSIONS, ORDER, VARIABLES = range(9)

_MARSHAL_VERSION = 4  # The newest that CPython 3.10 reads: the two ends may be different Pythons.


def encode(message: object) -> bytes:
    return marshal.dumps(message, _MARSHAL_VERSION)  # type: ignore[arg-type]


decode = marshal.loads
