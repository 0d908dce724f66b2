"""Keep the GIL, with no other thread asking for it."""

from __future__ import annotations

import ctypes
import sys
from itertools import starmap
from time import perf_counter, sleep

from stanch.probe import UnavailableError, native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ATTEMPTS = 20
_LONGEST_SWITCH_SECONDS = 0.05
_SETTLE_SECONDS = 0.003  # Time for a waiting thread to be scheduled and notice that its wait is over.
_SETTLE_SHARE = 0.005
_UNBROKEN_SECONDS = 0.00005  # Less than the GIL takes to go to another thread and come back.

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
        raise UnavailableError("the program's threads could not be paused")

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
