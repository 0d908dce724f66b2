"""Keep the GIL, with no other thread asking for it."""

from __future__ import annotations

import ctypes
import sys
import threading
import time
from itertools import starmap
from time import perf_counter, sleep

from stanch.probe import UnavailableError, files, native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_ATTEMPTS = 20
_MOMENTS = 15  # Each stops the program for 15 ms or more.
_TURN_SECONDS = 0.0002  # The CPU time in which a thread that has woken gets to ask for the GIL.
_STRAGGLER_SECONDS = 0.2  # Longer than a busy machine keeps a thread waiting for a core.
_LONGEST_SWITCH_SECONDS = 0.05
_SETTLE_SECONDS = 0.003  # Time for a waiting thread to be scheduled and notice that its wait is over.
_SETTLE_SHARE = 0.005
_UNBROKEN_SECONDS = 0.00005  # Less than the GIL takes to go to another thread and come back.
_RESTLESS = "the program's threads could not be paused"

if sys.platform == "win32":
    _sleep_with_gil, _TICKS_PER_SECOND = native.system("Sleep", None, ctypes.c_uint), 1_000
    _SETTLE_SECONDS = 0.02  # Windows' timers tick every 16 ms.
else:
    _sleep_with_gil, _TICKS_PER_SECOND = native.system("usleep", None, ctypes.c_uint), 1_000_000

_call: Any = type(len).__call__
_apply: Any = type(_call).__call__
_call_native: Any = type(_sleep_with_gil).__call__


class Pause:
    """While this is entered, no other Python thread runs, unless the code inside releases the GIL.

    A thread that waits for the GIL asks for it once the switch interval has passed. A request that is pending
    in a forked copy hangs it, since the thread that asked does not exist there. So this lengthens the interval,
    outlasts every wait that began with the old one, and checks that nobody asked in the meantime.

    A thread that the system has left unscheduled all that while still gets the GIL, for up to `longest_seconds`.
    So a long pause is first given longer to settle.
    """

    def __init__(self, longest_seconds: float) -> None:
        self._longest_seconds = longest_seconds
        self._interval = sys.getswitchinterval()
        self.seconds = 0.0

    def __enter__(self) -> Pause:
        if not getattr(sys, "_is_gil_enabled", lambda: True)():
            raise UnavailableError("this Python runs without the GIL")
        if self._interval > _LONGEST_SWITCH_SECONDS:
            raise UnavailableError("the program has set a long switch interval")
        for _ in range(_ATTEMPTS):
            if self._settle():
                return self
        raise UnavailableError(_RESTLESS)

    def _settle(self) -> bool:
        settle_seconds = max(_SETTLE_SECONDS, _SETTLE_SHARE * self._longest_seconds)
        ticks = int((self._interval + settle_seconds) * _TICKS_PER_SECOND)
        # One call into C runs all of these, so the interpreter cannot act on a request between them.
        # The old interval is back by the time that it can: this thread never waits out the long one.
        calls = (
            (_call, sleep, _SETTLE_SECONDS),  # Waits that began before the GIL comes back lead to no request.
            (_call, perf_counter),
            (_call, sys.setswitchinterval, self._longest_seconds),
            (_call_native, _sleep_with_gil, ticks),
            (_call, sys.setswitchinterval, self._interval),
            (_call, perf_counter),
        )
        _, self._start, *_, end = starmap(_apply, calls)
        if perf_counter() - end > _UNBROKEN_SECONDS:
            return False
        sys.setswitchinterval(self._longest_seconds)
        return True

    def seal(self) -> bool:
        """Wait for every request that can still come. Once one has been granted, all waits are long ones.

        So if this returns true, no thread breaks in later, even on a busy machine.
        """
        _sleep_with_gil(int((self._interval + _SETTLE_SECONDS) * _TICKS_PER_SECOND))
        threads = [vars(thread).get("_native_id") for thread in list(vars(threading)["_active"].values())]
        own = threading.get_native_id()
        waiting = {thread: _cpu_seconds(thread) for thread in threads if thread != own and _is_runnable(thread)}
        deadline = perf_counter() + _STRAGGLER_SECONDS
        while waiting and perf_counter() < deadline:
            _sleep_with_gil(int(_TURN_SECONDS * _TICKS_PER_SECOND))
            waiting = {
                thread: before
                for thread, before in waiting.items()
                if _is_runnable(thread) and _cpu_seconds(thread) - before < _TURN_SECONDS
            }
        return not waiting

    def end_with(self, function: Any, *arguments: object) -> Any:
        """Call a C function, and put the old interval back before a request that came meanwhile can be acted on."""
        calls = (
            (_call_native, function, *arguments),
            (_call, sys.setswitchinterval, self._interval),
            (_call, perf_counter),
        )
        result, _, end = starmap(_apply, calls)
        self.seconds = end - self._start
        return result

    def __exit__(self, *_: object) -> None:
        sys.setswitchinterval(self._interval)
        self.seconds = self.seconds or perf_counter() - self._start
        # Threads are still in their long waits. Each hand-over of the GIL wakes one, which then wakes the next.
        for _attempt in range(3):
            sleep(_SETTLE_SECONDS)


def _is_runnable(thread: int | None) -> bool:
    return files.read_start(f"/proc/self/task/{thread}/stat").rpartition(b") ")[2].startswith(b"R")


def _cpu_seconds(thread: Any) -> float:
    try:
        return time.clock_gettime(~thread << 3 | 6)  # Linux's clock of one thread.
    except OSError:
        return 0.0


def await_moment(longest_seconds: float, obstacle: Callable[[], str | None]) -> Pause:
    """Return a pause that is sealed, at a moment with no obstacle. The caller must exit it."""
    for _ in range(_MOMENTS):
        pause = Pause(longest_seconds).__enter__()
        reason: str | None = ""
        try:
            reason = obstacle() if pause.seal() else _RESTLESS
        finally:
            if reason is not None:
                pause.__exit__()
        if reason is None:
            return pause
    raise UnavailableError(reason)
