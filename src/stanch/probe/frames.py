"""Read running frames."""

from __future__ import annotations

import sys
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

    RawFrame = tuple[str, int, str]

_MOST_FRAMES = 200


def of_threads() -> dict[int, FrameType]:
    """Return the innermost frame of each of the program's threads."""
    frames = sys._current_frames()
    del frames[get_ident()]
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
