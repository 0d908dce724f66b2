"""Estimate what the running functions' variables hold, in a few milliseconds and without a copy.

A copy that is made on the way up to a peak raises that peak: what the program frees stays in use while the copy lives.
"""

from __future__ import annotations

import atexit
import sys
from _thread import allocate_lock
from itertools import islice
from threading import main_thread
from time import perf_counter
from types import FunctionType, ModuleType

from stanch.model import paths
from stanch.model.sources import GENERATED
from stanch.probe import adapters, frames
from stanch.probe.heap.kinds import Kinds, is_class
from stanch.probe.heap.names import vocabulary
from stanch.probe.heap.roots import forget_locals, locals_of
from stanch.probe.pause import Pause

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

    from stanch.probe.frames import RawFrame

_PAUSE_SECONDS = 0.5
_WALK_SECONDS = 0.03  # The variables that there is no time for are left out.
_ENTRIES_OPENED = 24  # Of a container. The rest are taken to be like these.
_OBJECTS_PER_VARIABLE = 3000
_DEEPEST = 12
_MOST_VARIABLES = 8
_NAMESPACE_READERS = frozenset({"locals", "vars", "exec", "eval"})  # Before 3.13 they share a dict with `f_locals`.
_LOOK_WAIT_SECONDS = 1.5  # Samples are at most a second apart.

_looked = allocate_lock()
failed_frames: list[FrameType] = []
"""Innermost first, of a `MemoryError` that is ending the program."""


def largest() -> tuple[tuple[RawFrame, ...], dict[str, int]]:
    """Return the stack of the thread whose variables hold the most, and the largest variables."""
    try:
        with Pause(_PAUSE_SECONDS):
            try:
                return _measure()
            finally:
                forget_locals()
    finally:
        if _looked.locked():
            _looked.release()


def _measure() -> tuple[tuple[RawFrame, ...], dict[str, int]]:
    innermost = frames.of_threads()
    first = [innermost.pop(main_thread().ident or 0, None), *innermost.values()]
    stacks = [failed_frames] if failed_frames else [frames.chain(frame) for frame in first if frame]
    vocabulary.learn_loaded([])
    vocabulary.learn([frame.f_code for frame in failed_frames])
    sizer, totals = _Sizer(), [0] * len(stacks)
    sizes: dict[str, int] = {}
    for is_library in (False, True):  # What both refer to goes by the user's name for it.
        for index, stack in enumerate(stacks):
            for frame in [f for f in stack[::-1] if paths.is_library(f.f_code.co_filename) == is_library]:
                for name, value in _variables(frame, is_library):
                    size = sizer.of_variable(value)
                    sizes[name] = sizes.get(name, 0) + size
                    totals[index] += size
    busiest = stacks[totals.index(max(totals))] if stacks else []
    ranked = sorted(sizes.items(), key=lambda item: -item[1])[:_MOST_VARIABLES]
    return frames.describe(busiest[0] if busiest else None), dict(ranked)


def _variables(frame: FrameType, is_library: bool) -> list[tuple[str, object]]:
    """Of the globals, only those that the function's own code names."""
    code, module = frame.f_code, frame.f_globals
    is_readable = sys.version_info >= (3, 13) or not (frame.f_trace or _NAMESPACE_READERS.intersection(code.co_names))
    prefix = vocabulary.code_name(code) + "() → "
    found = [(prefix, name, value) for name, value in (locals_of(frame) if is_readable else {}).items()]
    if not is_library:
        prefix = vocabulary.module_name(module.get("__name__")) + "."
        found[:0] = [(prefix, name, module[name]) for name in code.co_names if name in module]
    return [
        (prefix + (name if type(name) is str and vocabulary.is_written(name) else GENERATED), value)
        for prefix, name, value in found
    ]


class _Sizer:
    def __init__(self) -> None:
        self._kinds = Kinds(adapters.inspectors([]))
        self._seen: set[int] = set()
        self._deadline = perf_counter() + _WALK_SECONDS
        self._objects_left = 0

    def of_variable(self, value: object) -> int:
        self._objects_left = _OBJECTS_PER_VARIABLE if perf_counter() < self._deadline else 1
        return round(self._size(value, _DEEPEST))

    def _size(self, thing: Any, depth: int) -> float:
        if id(thing) in self._seen or type(thing) is ModuleType or type(thing) is FunctionType or is_class(thing):
            return 0
        self._seen.add(id(thing))
        self._objects_left -= 1
        kind = self._kinds.of(thing)
        try:
            size = kind.inspector.live_size if kind.inspector else kind.size
            own = kind.fixed_bytes + (size(thing) if size else 0)
            if kind.container is dict:
                count = 2 * dict.__len__(thing)
                inside = [part for pair in islice(dict.items(thing), _ENTRIES_OPENED) for part in pair]
            elif kind.container:
                count = kind.container.__len__(thing)
                inside = list(islice(kind.container.__iter__(thing), _ENTRIES_OPENED))
            else:
                inside = kind.inspector.live_references(thing) if kind.inspector else []
                inside += kind.references(thing) if kind.references and not kind.inspector else []
                count = len(inside)
        except Exception:
            return 0  # An object that is half built, or a library unlike its adapter.
        sizes = []
        for target in inside if depth else ():
            if self._objects_left > 0:
                sizes.append(self._size(target, depth - 1))
        # The largest of those that were opened is not taken to recur.
        usual = (sum(sizes) - max(sizes)) / (len(sizes) - 1) if kind.container and len(sizes) > 1 else 0
        return own + sum(sizes) + usual * (count - len(sizes))


def _await_look_at_memory_error() -> None:
    """The traceback still has every variable of the functions that failed."""
    if issubclass(type(getattr(sys, "last_value", None)), MemoryError) and _looked.acquire(blocking=False):
        traceback = sys.last_traceback
        while traceback:
            failed_frames.insert(0, traceback.tb_frame)
            traceback = traceback.tb_next
        _looked.acquire(timeout=_LOOK_WAIT_SECONDS)
        failed_frames.clear()


atexit.register(_await_look_at_memory_error)
