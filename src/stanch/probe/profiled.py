"""Every thread's profile and trace function. Python only tells a thread its own, so this looks in their states."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from itertools import compress, repeat, tee
from sys import setprofile, settrace  # Bound now, past any wrapper.

from stanch.probe import native, states

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_set_profile = native.interpreter("_PyEval_SetProfile", ctypes.c_int, *[ctypes.c_void_p] * 3)


def functions() -> set[int]:
    """Return the addresses of the C functions that profile some thread."""
    return set(_profilers_of(states.of_threads())) - {0}


def has_python_tracer() -> bool:
    """A tracer in C, such as coverage's, does not count."""
    offset, caller = _locate("trace")
    return caller in states.words_at(offset, states.of_threads())


def remove(function: int) -> None:
    if sys.version_info < (3, 12):
        threads, same = tee(states.of_threads())
        list(map(_set_profile, compress(threads, map(function.__eq__, _profilers_of(same))), repeat(0), repeat(0)))
    elif functions() == {function}:
        sys._setprofileallthreads(None)  # type: ignore[attr-defined]


def stop_on_this_thread() -> None:
    setprofile(None)


def _profilers_of(threads: Iterator[int]) -> Iterator[int]:
    return states.words_at(_locate("profile")[0], threads)


@cache
def _locate(kind: str) -> tuple[int, int]:
    """Return where a thread's state has the C function, and the one that calls a function written in Python."""

    def marker(*_: object) -> None:
        pass

    install = settrace if kind == "trace" else setprofile
    install(marker)
    try:
        offset = states.offset_of(id(marker)) - 2 * native.POINTER_BYTES  # It is two words before its argument.
        return offset, native.pointer_at(native.current_thread_state() + offset)
    finally:
        install(None)
