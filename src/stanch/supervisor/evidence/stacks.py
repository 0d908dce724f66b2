"""Turn the frames that the probe and memray give into those of a recording."""

import os
import zlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Literal

from stanch.model import meters, paths, sources
from stanch.model.records import Frame

RawFrame = tuple[str, int, str]

_MOST_FRAMES = 60
_SOURCES_REMEMBERED = 16  # A stack's new frames come from a few files at a time.
_STACKS_REMEMBERED = 64  # A loop is seen at the same few places again and again.


@lru_cache(maxsize=4096)
def python_frame(raw: RawFrame, working_folder: str) -> Frame:
    """The file and the function of generated code may be named after the program's data."""
    file, line, function = raw
    owner: Literal["library", "user"] = "library" if paths.is_library(file) else "user"
    if not sources.is_installed(file) and not sources.is_typed_in(file):
        source = _source(os.path.join(working_folder, file))
        if source is None and file != "<string>":
            file = sources.GENERATED
        if not sources.mentions(source or b"", function):
            function = sources.GENERATED
    return Frame(paths.shorten(file, working_folder), line, function, owner)


@lru_cache(maxsize=_SOURCES_REMEMBERED)
def _source(file: str) -> bytes | None:
    try:
        return Path(file).read_bytes() if Path(file).is_file() else None
    except (OSError, ValueError):
        return None


@lru_cache(maxsize=_STACKS_REMEMBERED)
def python_frames(stack: tuple[RawFrame, ...], working_folder: str) -> tuple[Frame, ...]:
    return abridge([python_frame(raw, working_folder) for raw in stack if not paths.is_own(raw[0])])


def abridge(frames: list[Frame]) -> tuple[Frame, ...]:
    """Keep the innermost frames of a deep stack, and further out the user's and what they call."""
    return tuple(
        frame
        for index, frame in enumerate(frames)
        if index < _MOST_FRAMES or any(near.owner == "user" for near in frames[index : index + 2])
    )


@lru_cache(maxsize=_STACKS_REMEMBERED)
def as_meters(main_stack: tuple[Frame, ...]) -> dict[str, float]:
    values: dict[str, float] = {
        meters.POSITION: _checksum(frame for frame in main_stack if frame.owner == "user"),
        meters.PLACE: _checksum(main_stack),
    }
    if any(frame.file.startswith("<frozen importlib") for frame in main_stack):
        values[meters.IMPORTING] = 1
    if any(frame[::2] == ("threading.py", "_shutdown") for frame in main_stack):
        values[meters.JOINING] = 1
    return values


def _checksum(frames: Iterable[Frame]) -> int:
    return zlib.crc32(repr([frame[:2] for frame in frames]).encode())
