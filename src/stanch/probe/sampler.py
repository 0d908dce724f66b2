"""The meters that can only be read from inside the process."""

from __future__ import annotations

import ctypes
import gc
import sys
import threading  # The first thread to import this becomes the main one: it must not be ours.
from time import monotonic, thread_time

from stanch.model import meters
from stanch.probe import adapters, frames, frameworks, native, variables

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from stanch.probe.frames import RawFrame

    Steps = Callable[[], dict[str, float]]
    """Returns the meters that count the work."""

_BUSY_SECONDS = 3.0  # Long enough for each of many threads to get its turn at the GIL.
_WAITING_FUNCTIONS = frozenset({"wait", "get", "select", "poll", "accept", "_worker", "_wait_for_tstate_lock", "join"})


class _MallocInfo(ctypes.Structure):
    _NAMES = ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "fordblks", "keepcost")
    _fields_ = tuple((name, ctypes.c_size_t) for name in _NAMES)


_mallinfo2 = native.system("mallinfo2", _MallocInfo)


class Sampler:
    def __init__(self, steps: Steps | None) -> None:
        self._steps = steps
        self._places: dict[int, tuple[int, float]] = {}

    def sample(self) -> tuple[dict[str, float], tuple[RawFrame, ...], tuple[RawFrame, ...]]:
        """Return the meters, the main thread's stack, and that of another thread that is at work."""
        values, main, other = self._read_threads()
        return values | self._read_memory(), main, other

    def _read_memory(self) -> dict[str, float]:
        values: dict[str, float] = {
            meters.FULL_COLLECTIONS: gc.get_stats()[-1]["collections"],
            meters.MODULES: len(sys.modules),
            meters.COLLECTED_OBJECTS: sum([generation["collected"] for generation in gc.get_stats()]),
        }
        if variables.failed_frames:
            values[meters.MEMORY_ERROR] = 1
        values.update(frameworks.read())
        if self._steps:
            values.update(self._steps())
        if blocks := sys.getallocatedblocks():  # Zero under PYTHONMALLOC=malloc.
            values[meters.PYTHON_BLOCKS] = blocks
        values.update(adapters.read_meters())
        if _mallinfo2 and (heap := _mallinfo2()).arena:  # Empty when another malloc is preloaded.
            values[meters.MALLOC_USED_BYTES] = heap.uordblks + heap.hblkhd
            values[meters.MALLOC_FREE_BYTES] = heap.fordblks
        values[meters.PROBE_CPU_SECONDS] = thread_time()
        return values

    def _read_threads(self) -> tuple[dict[str, float], tuple[RawFrame, ...], tuple[RawFrame, ...]]:
        innermost = frames.of_threads()
        main = frames.describe(innermost.pop(threading.main_thread().ident or 0, None))
        busy = self._busy(innermost)
        values: dict[str, float] = {meters.EXITING: 1} if vars(threading).get("_SHUTTING_DOWN") else {}
        return values | {meters.BUSY_THREADS: len(busy)}, main, frames.describe(busy[-1]) if busy else ()

    def _busy(self, innermost: dict[int, FrameType]) -> list[FrameType]:
        """Return the frames of the threads that have moved of late and are not waiting."""
        now = monotonic()
        earlier, self._places = self._places, {}
        busy = []
        for thread, frame in innermost.items():
            place = id(frame.f_code) + frame.f_lasti
            last_place, moved = earlier.get(thread, (place, -_BUSY_SECONDS))
            moved = moved if place == last_place else now
            self._places[thread] = place, moved
            if now - moved < _BUSY_SECONDS and frame.f_code.co_name not in _WAITING_FUNCTIONS:
                busy.append(frame)
        return busy
