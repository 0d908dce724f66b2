"""Every thread's profile function. Python only tells a thread its own, so this looks in the threads' states."""

from __future__ import annotations

import ctypes
import sys
from itertools import compress, repeat, tee
from sys import setprofile  # Bound now, past any wrapper.

from stanch.probe import native, states

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_set_profile = native.interpreter("_PyEval_SetProfile", ctypes.c_int, *[ctypes.c_void_p] * 3)
_offset = 0


def functions() -> set[int]:
    """Return the addresses of the C functions that profile some thread."""
    return set(_functions_of(states.of_threads())) - {0}


def remove(function: int) -> None:
    if sys.version_info < (3, 12):
        threads, same = tee(states.of_threads())
        list(map(_set_profile, compress(threads, map(function.__eq__, _functions_of(same))), repeat(0), repeat(0)))
    elif functions() == {function}:
        sys._setprofileallthreads(None)  # type: ignore[attr-defined]


def stop_on_this_thread() -> None:
    setprofile(None)


def _functions_of(threads: Iterator[int]) -> Iterator[int]:
    global _offset
    _offset = _offset or _find_offset()
    return states.words_at(_offset, threads)


def _find_offset() -> int:
    def marker(*_: object) -> None:
        pass

    setprofile(marker)
    try:
        # The C function is two words before its argument, which may be null.
        return states.offset_of(id(marker)) - 2 * native.POINTER_BYTES
    finally:
        setprofile(None)
