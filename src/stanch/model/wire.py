"""What the supervisor and the probe say to each other.

The probe connects and sends `(pid, forked)`. From then on the supervisor sends a byte for the request, then
its arguments, and the probe answers `(result, None)` or `(None, reason)`. Values are builtin ones, marshalled.
"""

import marshal

ADDRESS_VARIABLE = "STANCH_ADDRESS"
STEP_VARIABLE = "STANCH_STEP"

SAMPLE, SNAPSHOT, OPEN_WINDOW, CLOSE_WINDOW, ORIGINS, DEVICE_WINDOW, VERSIONS, ORDER, VARIABLES, ADAPTERS = range(10)

ANSWER_SECONDS = 60  # For a supervisor's diagnosis, which takes about a second unless the supervisor is stuck.
SIDECAR_MODULE = "stanch.integrations.sidecar"  # In its command line, by which a supervisor knows to pass it over.
ANSWER_MARK = "stanch answers "  # Tells a sidecar's answers from what a `sitecustomize` or a library prints.

_MARSHAL_VERSION = 4  # The newest that CPython 3.10 reads: the two ends may be different Pythons.


def encode(message: object) -> bytes:
    return marshal.dumps(message, _MARSHAL_VERSION)  # type: ignore[arg-type]


decode = marshal.loads
