"""The shape and the digest of an input or a result. Neither is recorded."""

import dataclasses
import math
import sys
import zlib
from collections import deque
from collections.abc import Mapping
from itertools import islice
from typing import Any

_MOST_ITEMS = 256  # Of one container, spread over its length. More would outweigh a quick step.
_MOST_VALUES = 4096  # Of one value in all, however its containers are nested.
_DEEPEST = 6  # Ends a container that holds itself.
TOLERANCE = 1e-3
"""Another allocator or cache may change the order of a sum, and so its last digits. This is the relative change of a
float that counts, and its square the absolute one."""


def shape(value: Any) -> object:
    if isinstance(value, tuple):
        return tuple(map(shape, value))
    if isinstance(value, Mapping):
        return tuple(map(shape, value.values()))
    if isinstance(getattr(value, "shape", None), tuple):
        return tuple(value.shape)
    return len(value) if hasattr(type(value), "__len__") else None


class Digest:
    """Values summed up in two numbers: a checksum of all that must be equal, and a sum of the floats, which may
    differ by rounding. It keeps no reference, and calls nothing that a library would cache."""

    def __init__(self) -> None:
        self.checksum = 0
        self.floats = 0.0
        self.has_content = False
        """Whether there was more to it than `None`."""
        self.has_unread = False
        self._float_count = self._values_left = 0

    def add(self, value: Any) -> None:
        self._values_left = _MOST_VALUES
        try:
            self._add(value, _DEEPEST)
        except Exception:  # A value's own code ran, and failed. The report says that results were not compared.
            self.has_unread = True

    def _add(self, value: Any, depth: int) -> None:
        self._values_left -= 1
        self.has_content |= value is not None
        if isinstance(value, float) and math.isfinite(value):
            self._float_count += 1
            # Each place has a weight of its own, so that a swap shows. asinh is a logarithm that also takes zero.
            self.floats += (2 + math.sin(self._float_count)) * math.asinh(value / TOLERANCE) / 2
        elif isinstance(value, bytes | bytearray):
            self._mix(value)
        elif isinstance(value, str):
            self._mix(str.encode(value, errors="surrogatepass"))
        elif value is None or isinstance(value, int | float):
            self._mix((hex(value) if isinstance(value, int) else str(value)).encode())
        elif depth and (contents := _contents(value)):
            size, items = contents
            self._mix(str(size).encode())
            for item in items:
                if self._values_left > 0:
                    self._add(item, depth - 1)
        else:
            self.has_unread = True

    def _mix(self, data: bytes | bytearray) -> None:
        self.checksum = zlib.crc32(b",", zlib.crc32(data, self.checksum))


def _contents(value: Any) -> tuple[object, Any] | None:
    """Return a container's size and a sample of its items."""
    if isinstance(value, list | tuple):
        return len(value), value[:: -_stride(len(value))]
    if isinstance(value, Mapping | set | frozenset | deque):
        return len(value), islice(value.items() if isinstance(value, Mapping) else value, _MOST_ITEMS)
    if dataclasses.is_dataclass(type(value)):
        return None, [getattr(value, field.name) for field in dataclasses.fields(value)]
    package = type(value).__module__.partition(".")[0]
    if package in ("jax", "jaxlib"):  # jax would compile, and keep, a slicing of each new shape.
        value, package = sys.modules["numpy"].asarray(value), "numpy"
    if package in ("numpy", "torch") and hasattr(value, "reshape"):
        flat = value.reshape(-1)
        return tuple(value.shape), flat[:: _stride(len(flat))].tolist()
    return None


def _stride(length: int) -> int:
    return 1 + length // _MOST_ITEMS


def fingerprint(value: Any) -> int | None:
    """Return `None` for a value that cannot be read."""
    digest = Digest()
    digest.add(value)
    return None if digest.has_unread else hash((digest.checksum, digest.floats))
