"""A segment of shared memory that is closed but not unlinked is in no process. multiprocessing's tracker knows it."""

from __future__ import annotations

from os import stat  # Bound now: the program may patch or mock `os`.

from stanch.model.meters import SEGMENT_BYTES
from stanch.probe import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_BLOCK_BYTES = 512

_sizes: dict[str, int] = {}


def meters(tracker: Any) -> dict[str, float]:
    """Only the tracker's own process runs its `main`."""
    stacks = [frames.chain(frame) for frame in frames.of_threads().values()]
    main = next((frame for stack in stacks for frame in stack if frame.f_code is tracker.main.__code__), None)
    if main is None:
        return {}
    names = set(main.f_locals["cache"]["shared_memory"])
    for name in _sizes.keys() - names:
        del _sizes[name]
    filling = 0
    for name in names - _sizes.keys():
        try:
            status = stat("/dev/shm" + name)
        except OSError:
            continue
        if status.st_blocks * _BLOCK_BYTES >= status.st_size > 0:
            _sizes[name] = status.st_size
        else:
            filling += status.st_blocks * _BLOCK_BYTES
    return {SEGMENT_BYTES: sum(_sizes.values()) + filling}
