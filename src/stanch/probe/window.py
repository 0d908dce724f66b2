"""Trace allocations with memray for a short while, and get out of the way of anything that cannot bear it."""

from __future__ import annotations

import os
import sys
from _thread import RLock
from sys import setprofile  # Bound now, past the guard.
from threading import setprofile as set_threads_profile

from stanch.model import paths
from stanch.probe import UnavailableError, profiled, tools, tracers
from stanch.probe.pause import Pause

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

_SLICE_MILLISECONDS = 10
# memray goes through every thread's state, and crashes on one that a native thread is just making. During a pause,
# those that want the GIL have already made theirs.
_PAUSE_SECONDS = 0.5
_SWEEPS = 30
_SILENT = 100

_lock = RLock()
_tracker: Any = None
_exiting = False
_hooks: set[int] = set()
_sweeps_left = 0
_memray_modules: dict[str, ModuleType] = {}


def open(path: str, python_objects: bool) -> None:
    global _tracker, _hooks
    with _lock:
        sweep()
        _refuse_if_unsafe()
        tracers.reveal_all()
        _guard.descriptors, earlier = None, _descriptors()
        tracker = _make_tracker(path, python_objects and not tools.starts_unseen())
        _guard.install()
        try:
            _refuse_if_unsafe()
            with Pause(_PAUSE_SECONDS):
                _tracker = _begin(tracker)
                _hooks = profiled.functions()
            setprofile(None)  # Being profiled would make this thread allocate. memray then forgets its frames.
            _guard.descriptors = _descriptors() - earlier
        except BaseException:
            _guard.remove()
            raise


def close() -> None:
    global _tracker, _sweeps_left
    with _lock:
        tracker, _tracker = _tracker, None
        if tracker:
            _guard.remove()
            _end(tracker)
            _sweeps_left = _SWEEPS
            sweep()
            tracers.allow_hiding()


def _begin(tracker: Any) -> Any:
    try:
        return tracker.__enter__()
    except RuntimeError:
        set_threads_profile(None)  # memray leaves its hook for new threads in place.
        raise


def _end(tracker: Any) -> None:
    try:
        with Pause(_PAUSE_SECONDS):
            tracker.__exit__(None, None, None)
    except UnavailableError:  # From the pause, before it began.
        tracker.__exit__(None, None, None)


def sweep() -> None:
    """A thread that was waiting for the GIL inside memray's hook starts to profile itself after the tracker's end."""
    global _sweeps_left
    if _sweeps_left and not _tracker and tools.in_use() == "a profiler":
        for hook in _hooks:
            profiled.remove(hook)
    _sweeps_left = max(0, _sweeps_left - 1)


def close_for_good() -> None:
    global _exiting
    _exiting = True
    close()


def suspend() -> None:
    """Close the window, and open none until `resume` or `reset`: the program is about to fork."""
    _lock.acquire()
    close()


def resume() -> None:
    _lock.release()


def reset() -> None:
    global _lock
    _lock = RLock()


_guard = tools.Guard(close)


def _descriptors() -> set[int]:
    numbers = map(int, os.listdir("/dev/fd")) if os.path.isdir("/dev/fd") else ()
    return {number for number in numbers if os.path.exists(f"/dev/fd/{number}")}


def _refuse_if_unsafe() -> None:
    if _exiting:
        raise UnavailableError("the program was ending")
    if tool := tools.in_use():
        raise UnavailableError(f"the program uses {tool}")


def _make_tracker(path: str, python_objects: bool) -> Any:
    """Use memray without leaving it in `sys.modules`, so that an import by the program can be seen."""
    if not _memray_modules and _shadows_standard_module():
        raise UnavailableError("one of the program's files has the name of a standard module, which memray may import")
    sys.modules.update(_memray_modules)
    try:
        import memray

        memray.set_log_level(_SILENT)  # type: ignore[attr-defined]
        return memray.Tracker(
            destination=memray.FileDestination(path, compress_on_exit=False),
            native_traces=True,
            trace_python_allocators=python_objects,
            memory_interval_ms=_SLICE_MILLISECONDS,
        )
    except ImportError:
        raise UnavailableError("memray is not installed for the program's Python") from None
    finally:
        for name in list(sys.modules):
            if name.partition(".")[0] == "memray":
                _memray_modules[name] = sys.modules.pop(name)


def _shadows_standard_module() -> bool:
    folders = [folder or "." for folder in sys.path if not paths.is_library(folder + "/")]
    files = [file for folder in folders if os.path.isdir(folder) for file in os.listdir(folder)]
    names = {file.removesuffix(".py") for file in files if file.endswith(".py")}
    return bool(names & sys.stdlib_module_names - sys.modules.keys())
