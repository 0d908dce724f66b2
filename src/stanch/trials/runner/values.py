"""The shape and the fingerprint of an input or a result. Neither is recorded."""

import zlib
from collections.abc import Mapping
from typing import Any

_MOST_ITEMS = 256
_DEEPEST = 6
_DIGITS = 4  # Another allocator or cache may change the order of a sum, and so its last digits.


def shape(value: Any) -> object:
    if isinstance(value, tuple):
        return tuple(map(shape, value))
    if isinstance(value, Mapping):
        return tuple(map(shape, value.values()))
    if isinstance(getattr(value, "shape", None), tuple):
        return tuple(value.shape)
    return len(value) if hasattr(type(value), "__len__") else None


def fingerprint(value: Any) -> int | None:
    """Return `None` for a value that cannot be read."""
    try:
        plain = _plain(value, _DEEPEST)
    except Exception:
        return None
    return None if "<unread" in plain else zlib.crc32(plain.encode(errors="replace"))


def _plain(value: Any, depth: int) -> str:
    if isinstance(value, float):
        return f"{value:.{_DIGITS}g}"
    if value is None or isinstance(value, str | bytes | int):
        return ascii(value)
    if depth and isinstance(value, Mapping):
        return _plain(list(value.items()), depth - 1)
    if depth and isinstance(value, list | tuple):
        return f"[{len(value)}:" + ",".join(_plain(item, depth - 1) for item in value[:_MOST_ITEMS]) + "]"
    # jax would compile, and keep, a slicing of each new shape.
    if depth and type(value).__module__.partition(".")[0] in ("numpy", "torch") and hasattr(value, "reshape"):
        return f"{tuple(value.shape)}{_plain(value.reshape(-1)[:_MOST_ITEMS].tolist(), depth - 1)}"
    return "<unread>"
