"""Read running frames."""

from __future__ import annotations

import ctypes
import sys
from _thread import get_ident
from itertools import starmap, tee

from stanch.probe import native, states

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    RawFrame = tuple[str, int, str]

_MOST_FRAMES = 200

_frame_of = native.interpreter("PyThreadState_GetFrame", ctypes.c_void_p, ctypes.c_void_p)
_release = native.interpreter("Py_DecRef", None, ctypes.c_void_p)
_call: Any = type(len).__call__
_READERS = {states.MAIN_INTERPRETER: sys._current_frames}


def of_threads() -> dict[int, FrameType]:
    """Return the innermost frame of each of the program's threads."""
    # `_current_frames` also makes objects for a subinterpreter's frames, which that frees with another allocator.
    # The choice and the call are made in C, so that no subinterpreter is started between them.
    frames = next(map(_call, map(_READERS.get, starmap(states.newest_interpreter, [()]), [{}.copy])))
    frames = frames or _of_this_interpreter()
    del frames[get_ident()]
    return frames


def _of_this_interpreter() -> dict[int, FrameType]:
    threads, same = tee(states.of_threads())
    found = list(zip(states.words_at(states.offset_of(get_ident()), threads), map(_frame_of, same), strict=True))
    frames = {thread: ctypes.cast(address, ctypes.py_object).value for thread, address in found if address}
    for _, address in found:
        _release(address)
    return frames


def chain(frame: FrameType | None) -> list[FrameType]:
    """Return a frame and its callers, innermost first."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def describe(frame: FrameType | None) -> tuple[RawFrame, ...]:
    return tuple([(f.f_code.co_filename, f.f_lineno or 0, f.f_code.co_name) for f in chain(frame)[-_MOST_FRAMES:]])
