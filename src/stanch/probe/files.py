"""Read files without releasing the GIL, as a pause and a snapshot's copy must."""

from __future__ import annotations

import ctypes
import os
import sys
from os import fsencode  # Bound now: the program may patch or mock `os`.

from stanch.probe import native

_LARGEST_BYTES = 32 << 20  # No source file comes near it.

if sys.platform == "win32":
    _runtime = ctypes.PyDLL("ucrtbase")
    _access, _open, _seek, _read, _close = (
        _runtime[name] for name in ("_waccess", "_wopen", "_lseek", "_read", "_close")
    )
    _FLAGS, _encode = os.O_RDONLY | os.O_BINARY | os.O_NOINHERIT, str
else:
    _access, _open, _close = (native.system(name, ctypes.c_int) for name in ("access", "open", "close"))
    _seek = native.system("lseek", ctypes.c_long, ctypes.c_int, ctypes.c_long, ctypes.c_int)
    _read = native.system("read", ctypes.c_ssize_t, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t)
    _FLAGS, _encode = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC, fsencode


def exists(path: str) -> bool:
    try:
        return not _access(_encode(path), os.F_OK)
    except UnicodeError:
        return False


def read(path: str) -> bytes | None:
    """Return `None` for anything but an ordinary file. Nothing is taken from a pipe."""
    descriptor = _open(_encode(path), _FLAGS) if exists(path) else -1
    if descriptor < 0:
        return None
    try:
        size = _seek(descriptor, 0, os.SEEK_END)
        if not 0 <= size <= _LARGEST_BYTES or _seek(descriptor, 0, os.SEEK_SET):
            return None
        buffer = ctypes.create_string_buffer(_rounded_up(size))
        return ctypes.string_at(buffer, size) if _read(descriptor, buffer, size) == size else None
    finally:
        _close(descriptor)


def _rounded_up(size: int) -> int:
    """ctypes makes a class for each length of buffer."""
    return 1 << size.bit_length()
