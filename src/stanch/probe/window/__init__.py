"""Trace allocations with memray for a short while, and get out of the way of anything that cannot bear it."""

from __future__ import annotations

import sys
import threading
from _thread import RLock
from threading import setprofile as set_threads_profile

from stanch.probe import UnavailableError, profiled, tools, tracers
from stanch.probe.pause import Pause, await_moment
from stanch.probe.window import descriptors, hazards, loading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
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
_name_setter: object = None


def open(path: str, python_objects: bool) -> None:
    global _tracker, _hooks, _name_setter
    with _lock:
        sweep()
        _refuse_if_unsafe()
        memray = loading.load()
        memray.set_log_level(_SILENT)
        tracers.reveal_all()
        capture = _Capture(path)
        try:
            tracker = memray.Tracker(
                destination=memray.FileDestination(capture, compress_on_exit=False),
                native_traces=True,
                trace_python_allocators=python_objects and not tools.is_held("tracemalloc.start"),
                memory_interval_ms=_SLICE_MILLISECONDS,
            )
            capture.pause()
            _name_setter = vars(threading.Thread).get("_set_os_name")
            _tracker = _begin(tracker)
            _hooks = profiled.functions()
            profiled.stop_on_this_thread()  # Being profiled would make it allocate. memray then forgets its frames.
            _guard.install()
        finally:
            capture.resume()
            if not _tracker:
                tracers.allow_hiding()


class _Capture:
    """The path of memray's file. The pause begins when memray encodes it in order to open it.

    A pause around all of the tracker's constructor would be broken by its earlier calls, which release the GIL.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._undo: list[Callable[[], None]] = []

    def __fspath__(self) -> str:
        if sys._getframe(1).f_code.co_name == "fsencode":
            self.pause()
        return self._path

    def pause(self) -> None:
        if not self._undo:
            self._undo.append(await_moment(_PAUSE_SECONDS, hazards.of_this_moment).__exit__)
            _refuse_if_unsafe()
            self._undo.append(descriptors.keep_high())
            descriptors.open_pipe()

    def resume(self) -> None:
        while self._undo:
            self._undo.pop()()


def close() -> None:
    with _lock:
        if _tracker:
            try:
                with Pause(_PAUSE_SECONDS):
                    _end()
            except UnavailableError:
                return  # From the pause, before it began.
            finally:
                _end()


def _begin(tracker: Any) -> Any:
    try:
        return tracker.__enter__()
    except RuntimeError:
        set_threads_profile(None)  # memray leaves its hook for new threads in place.
        raise


def _end() -> None:
    global _tracker, _sweeps_left
    tracker, _tracker = _tracker, None
    if tracker:
        _guard.remove()
        tracker.__exit__(None, None, None)
        if _name_setter:  # From 3.14, each tracker leaves one more wrapper around it.
            threading.Thread._set_os_name = _name_setter  # type: ignore[attr-defined]
        _sweeps_left = _SWEEPS
        sweep()
        tracers.allow_hiding()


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


def _refuse_if_unsafe() -> None:
    if reason := "the program was ending" if _exiting else hazards.lasting():
        raise UnavailableError(reason)


_guard = tools.Guard(close, hazards.CALLS, hazards.MODULES)
