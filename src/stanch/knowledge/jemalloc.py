"""jemalloc, preloaded or bundled. A bundled copy reads its options from a variable with its own prefix."""

import mmap
import re
from contextlib import suppress

from stanch.knowledge._evidence import Evidence
from stanch.knowledge._facts import Fix

_VARIABLE = b"MALLOC_CONF"
_LONGEST_PREFIX = 32  # Arrow's JE_ARROW_ and DuckDB's DUCKDB_JE_ are a third of this.


def variables_in(path: str) -> list[str]:
    """Return the names, such as polars' `_RJEM_MALLOC_CONF`, that a binary has among its C strings."""
    names = set()
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        start = 0
        while (start := content.find(_VARIABLE + b"\0", start + 1)) > 0:
            prefix = re.split(rb"[^A-Z0-9_]", content[max(0, start - _LONGEST_PREFIX) : start])[-1]
            names.add((prefix + _VARIABLE).decode())
    plain = _VARIABLE.decode()  # A prefixed copy has this in a message too, and does not read it.
    return sorted(names - {plain}) or [plain]


def _no_decay(evidence: Evidence) -> dict[str, str]:
    return dict.fromkeys(variables_in(evidence.allocators["jemalloc"]), "dirty_decay_ms:0,muzzy_decay_ms:0")


FIXES = (Fix(lambda evidence: "jemalloc" in evidence.allocators, settings=_no_decay),)
