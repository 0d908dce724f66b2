"""Describe the heap: in a throwaway copy of the process on Linux, in place elsewhere."""

from __future__ import annotations

import gc
import os
import sys

from stanch.model import wire
from stanch.model.debug import describe_failure
from stanch.probe import UnavailableError, clone, tools
from stanch.probe.heap.capture import capture
from stanch.probe.heap.roots import forget_locals
from stanch.probe.pause import Pause

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stanch.probe.heap.capture import Weigh

_CLONE_SECONDS = 0.5
_IN_PLACE_SECONDS = 20.0
_MOST_BLOCKS_IN_PLACE = 3_000_000  # About five seconds of pause.


def take(path: str, deadline_seconds: int, supervisor_pid: int) -> tuple[int | None, float]:
    """Have the heap written to `path`. Return the id of the copy that is being described, if any, and the pause."""
    file = os.fsencode(path)

    def weigh(census: tuple[object, ...]) -> object:
        is_written = clone.publish(file + b".census", wire.encode(census))
        return wire.decode(clone.await_file(file + b".weights")) if is_written else None

    def work() -> None:
        kept: list[object] = []  # Never released, so that no finalizer runs.
        clone.publish(file, _describe_heap(kept, weigh))
        clone.leave()

    if clone.CLONE:
        with Pause(_CLONE_SECONDS) as pause:
            if tools.memray_is_tracking():
                raise UnavailableError("memray is tracking the program, and a copy would write into its capture")
            pid = clone.make(pause, work, deadline_seconds, supervisor_pid)
        if pid:
            return pid, pause.seconds
    return None, _walk_in_place(path)


def _describe_heap(kept: list[object], weigh: Weigh | None = None) -> bytes:
    try:
        return wire.encode((capture(kept, weigh), None))
    except Exception as error:
        return wire.encode((None, describe_failure(error, "the probe")))


def _walk_in_place(path: str) -> float:
    if sys.getallocatedblocks() > _MOST_BLOCKS_IN_PLACE:
        raise UnavailableError("the process cannot be copied here, and its heap is too large to pause for")
    kept: list[object] = []
    with Pause(_IN_PLACE_SECONDS) as pause:
        collecting = gc.isenabled()
        gc.disable()
        try:
            data = _describe_heap(kept)
        finally:
            # The program's objects are let go while it is paused, so this is never their last reference.
            del kept[:1]
            forget_locals()
            if collecting:
                gc.enable()
    with open(path, "wb") as file:
        file.write(data)
    return pause.seconds
