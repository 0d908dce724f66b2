"""The interpreter's own records of its threads."""

from __future__ import annotations

import ctypes
from itertools import accumulate, chain, repeat, takewhile
from operator import attrgetter

from stanch.probe import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_WORDS = 32  # The fields that are read are among the first words in every version.

_interpreter = native.interpreter("PyInterpreterState_Get")
_first_thread = native.interpreter("PyInterpreterState_ThreadHead", ctypes.c_void_p, ctypes.c_void_p)
_next_thread = native.interpreter("PyThreadState_Next", ctypes.c_void_p, ctypes.c_void_p)
newest_interpreter = native.interpreter("PyInterpreterState_Head")
MAIN_INTERPRETER: int = native.interpreter("PyInterpreterState_Main")()


def of_threads() -> Iterator[int]:
    """These iterators run wholly in C, so the GIL is kept, and no thread ends and frees its state meanwhile."""
    return takewhile(bool, accumulate(chain(map(_first_thread, [_interpreter()]), repeat(0)), _next_thread))


def words_at(offset: int, states: Iterator[int]) -> Iterator[int]:
    return map(attrgetter("value"), map(ctypes.c_size_t.from_address, map(offset.__add__, states)))


def offset_of(word: int) -> int:
    """Find a field by the value that it has in this thread's state."""
    own = native.current_thread_state()
    return [native.pointer_at(own + i * native.POINTER_BYTES) for i in range(_WORDS)].index(word) * native.POINTER_BYTES
