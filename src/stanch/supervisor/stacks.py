"""Turn the frames that the probe and memray give into those of a recording."""

import zlib
from collections.abc import Iterable
from functools import lru_cache

from stanch.model import paths
from stanch.model.records import Frame

RawFrame = tuple[str, int, str]

_MOST_FRAMES = 60
_PROBE_FOLDER = "/stanch/probe/"


@lru_cache(maxsize=4096)
def python_frame(raw: RawFrame, working_folder: str) -> Frame:
    file, line, function = raw
    return Frame(paths.shorten(file, working_folder), line, function, "library" if paths.is_library(file) else "user")


def python_frames(stack: Iterable[RawFrame], working_folder: str) -> tuple[Frame, ...]:
    return abridge([python_frame(raw, working_folder) for raw in stack if _PROBE_FOLDER not in raw[0]])


def abridge(frames: list[Frame]) -> tuple[Frame, ...]:
    """Keep the innermost frames of a deep stack, and further out the user's and what they call."""
    return tuple(
        frame
        for index, frame in enumerate(frames)
        if index < _MOST_FRAMES or any(near.owner == "user" for near in frames[index : index + 2])
    )


def position(main_stack: Iterable[Frame]) -> int:
    return zlib.crc32(repr([(frame.file, frame.line) for frame in main_stack if frame.owner == "user"]).encode())


def is_exiting(main_stack: tuple[Frame, ...]) -> bool:
    return not main_stack or main_stack[-1][::2] == ("threading.py", "_shutdown")
