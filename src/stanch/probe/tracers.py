"""From 3.12, cProfile and coverage see every thread. Hide the probe's from them, except while memray may be tracking.

memray keeps a pointer to each frame that it has seen, and crashes the process if it is not told of the frame's end.
"""

from __future__ import annotations

import ctypes
import sys

from stanch.probe import native

_IS_NEEDED = sys.version_info >= (3, 12)
_enter = native.interpreter("PyThreadState_EnterTracing", None, ctypes.c_void_p)
_leave = native.interpreter("PyThreadState_LeaveTracing", None, ctypes.c_void_p)

_hidden: set[int] = set()
_may_hide = True
_is_own_memray = False


class _MemrayNotice:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("memray"):
            reveal_all()


_notice = _MemrayNotice()
if _IS_NEEDED:
    sys.meta_path = [_notice, *sys.meta_path]


def hide_this_thread() -> None:
    """A thread that says that it is itself a tracer gets no events."""
    if not _IS_NEEDED:
        return
    state = native.current_thread_state()
    if ("memray" in sys.modules and not _is_own_memray) or _notice not in sys.meta_path:
        reveal_all()
    elif _may_hide and state not in _hidden:
        _hidden.add(state)
        _enter(state)


def reveal_all() -> None:
    """Until `allow_hiding`."""
    global _may_hide
    _may_hide = False
    while _hidden:
        _leave(_hidden.pop())


def allow_hiding() -> None:
    global _may_hide
    _may_hide = True


def note_own_memray() -> None:
    """The releases that the probe loads keep no pointer to the frames of a thread that gives them no event."""
    global _is_own_memray
    _is_own_memray = True


def forget_this_thread() -> None:
    _hidden.discard(native.current_thread_state())


forget_all = _hidden.clear
