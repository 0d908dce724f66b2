"""What the supervisor and the probe say to each other.

The probe connects and sends `(pid, forked)`. From then on the supervisor sends `(request, *arguments)`
and the probe answers `(result, None)` or `(None, reason)`. Messages are marshalled builtin values.
"""

import marshal

ADDRESS_VARIABLE = "STANCH_ADDRESS"
STEP_VARIABLE = "STANCH_STEP"

SAMPLE = "sample"
SNAPSHOT = "snapshot"
OPEN_WINDOW = "open_window"
CLOSE_WINDOW = "close_window"
ORIGINS = "origins"
DEVICE_WINDOW = "device_window"
VERSIONS = "versions"
ORDER = "order"

_MARSHAL_VERSION = 4  # The newest that CPython 3.10 reads: the two ends may be different Pythons.


def encode(message: object) -> bytes:
    return marshal.dumps(message, _MARSHAL_VERSION)  # type: ignore[arg-type]


decode = marshal.loads
