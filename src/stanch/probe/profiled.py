"""Every thread's profile function. Python only tells a thread its own, so this looks in the threads' states."""

from __future__ import annotations

import ctypes
import sys
from itertools import accumulate, chain, compress, repeat, takewhile, tee
from operator import attrgetter
from sys import setprofile  # Bound now, past any wrapper.

from stanch.probe import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_THREAD_STATE_WORDS = 20  # `c_profileobj` is among the first words in every version.

_interpreter = native.interpreter("PyInterpreterState_Get")
_first_thread = native.interpreter("PyInterpreterState_ThreadHead", ctypes.c_void_p, ctypes.c_void_p)
_next_thread = native.interpreter("PyThreadState_Next", ctypes.c_void_p, ctypes.c_void_p)
_set_profile = native.interpreter("_PyEval_SetProfile", ctypes.c_int, *[ctypes.c_void_p] * 3)
_offset = 0


def functions() -> set[int]:
    """Return the addresses of the C functions that profile some thread."""
    return set(_functions_of(_states())) - {0}


def remove(function: int) -> None:
    if sys.version_info < (3, 12):
        states, same_states = tee(_states())
        list(
            map(_set_profile, compress(states, map(function.__eq__, _functions_of(same_states))), repeat(0), repeat(0))
        )
    elif functions() == {function}:
        sys._setprofileallthreads(None)  # type: ignore[attr-defined]


def stop_on_this_thread() -> None:
    setprofile(None)


def _states() -> Iterator[int]:
    """These iterators run wholly in C, so the GIL is kept, and no thread ends and frees its state meanwhile."""
    return takewhile(bool, accumulate(chain(map(_first_thread, [_interpreter()]), repeat(0)), _next_thread))


def _functions_of(states: Iterator[int]) -> Iterator[int]:
    global _offset
    _offset = _offset or _find_offset()
    return map(attrgetter("value"), map(ctypes.c_size_t.from_address, map(_offset.__add__, states)))


def _find_offset() -> int:
    def marker(*_: object) -> None:
        pass

    own = native.current_thread_state()
    setprofile(marker)
    words = [native.pointer_at(own + index * native.POINTER_BYTES) for index in range(_THREAD_STATE_WORDS)]
    setprofile(None)
    # The C function is two words before its argument, which may be null.
    return (words.index(id(marker)) - 2) * native.POINTER_BYTES
