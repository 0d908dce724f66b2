"""The gc sees neither the array that a view keeps alive nor the objects in an object array."""

from __future__ import annotations

from stanch.probe.adapters.inspector import Inspector

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from stanch.probe.adapters.inspector import Hidden

_OPAQUE_OWNERS = ("PyCapsule", "capsule")


def inspectors(numpy: Any, kept: list[object]) -> list[Inspector]:
    array = numpy.ndarray
    base_of, dtype_of, bytes_of, flat_of = (getattr(array, n).__get__ for n in ("base", "dtype", "nbytes", "flat"))
    bases_counted: set[int] = set()

    def size(values: Any) -> int:
        own: int = array.__sizeof__(values)  # Includes the data only in the array that owns it.
        base = base_of(values)
        if type(base).__name__ in _OPAQUE_OWNERS and id(base) not in bases_counted:
            bases_counted.add(id(base))
            own += bytes_of(values)
        return own

    def hidden(values: Any) -> Hidden:
        base = base_of(values)
        if base is not None:
            return [(".base", base)]
        return [("[*]", item) for item in flat_of(values)] if dtype_of(values).kind == "O" else []

    return [Inspector(array, size, hidden, has_buffer=True, live_size=size, live_references=lambda a: [base_of(a)])]
