"""Read files without releasing the GIL, as a pause and a snapshot's copy must."""

from __future__ import annotations

import ctypes
import os
import sys
from os import fsencode  # Bound now: the program may patch or mock `os`.

from stanch.probe import native

_LARGEST_BYTES = 32 << 20  # No source file comes near it.
_SHORT_BYTES = 256  # Enough for a pipe's name, or for a thread's name and state.
_WORKING_FOLDER, _STATX_BASIC, _STATX_WORDS, _SIZE_WORD, _MODIFIED_WORD = -100, 0x7FF, 32, 5, 14  # See statx(2).

_statx = native.system("statx", ctypes.c_int)
_readlink = native.system("readlink", ctypes.c_ssize_t)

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


def read_start(path: str) -> bytes:
    """For a file in /proc, which has no size."""
    descriptor, buffer = _open(_encode(path), _FLAGS), ctypes.create_string_buffer(_SHORT_BYTES)
    if descriptor < 0:
        return b""
    size = _read(descriptor, buffer, _SHORT_BYTES)
    _close(descriptor)
    return ctypes.string_at(buffer, max(0, size))


def link_target(path: str) -> bytes:
    buffer = ctypes.create_string_buffer(_SHORT_BYTES)
    return ctypes.string_at(buffer, max(0, _readlink(fsencode(path), buffer, ctypes.c_size_t(_SHORT_BYTES))))


def size_and_time(path: str) -> tuple[int, int] | None:
    """`statx`, unlike `stat`, has one layout on every machine. Only Linux has it."""
    words = (ctypes.c_int64 * _STATX_WORDS)()
    if not _statx or _statx(_WORKING_FOLDER, fsencode(path), 0, _STATX_BASIC, words):
        return None
    return words[_SIZE_WORD], words[_MODIFIED_WORD]


def _rounded_up(size: int) -> int:
    """ctypes makes a class for each length of buffer."""
    return 1 << size.bit_length()
