"""The calls that wait for a worker, served in order."""

import threading
import time
from collections import deque
from collections.abc import Callable

from stanch.containment.worker import Worker


class _Waiter:
    def __init__(self, wanted: Worker | None) -> None:
        self.wanted = wanted
        self.given: Worker | Exception | None = None
        self.woken = threading.Lock()
        self.woken.acquire()


class Line:
    def __init__(
        self,
        lock: threading.Lock,
        take_free: Callable[[Worker | None], Worker | None],
        refusal: Callable[[Worker | None], Exception | None],
    ) -> None:
        self._lock, self._take_free, self._refusal = lock, take_free, refusal
        self._waiters: deque[_Waiter] = deque()

    def __len__(self) -> int:
        return len(self._waiters)

    def borrow_if_free(self) -> Worker | None:
        with self._lock:
            return None if self._refusal(None) else self._take_free(None)

    def borrow(self, deadline: float | None, wanted: Worker | None = None) -> Worker:
        """Wait for any worker, or for the one that has a stream open."""
        with self._lock:
            if error := self._refusal(wanted):
                raise error
            if worker := self._take_free(wanted):  # A worker is only free when no waiter can use it.
                return worker
            waiter = _Waiter(wanted)
            self._waiters.append(waiter)
        try:
            if not waiter.woken.acquire(timeout=-1 if deadline is None else max(0.0, deadline - time.monotonic())):
                raise TimeoutError("the call timed out in the queue, and was not run")
        except BaseException:
            self._withdraw(waiter)
            raise
        if isinstance(waiter.given, Worker):
            return waiter.given
        raise waiter.given or RuntimeError("woken without a worker")

    def serve(self) -> None:
        """The caller holds the lock."""
        is_all_taken = False
        for waiter in list(self._waiters):
            if waiter.wanted or not is_all_taken:
                waiter.given = self._refusal(waiter.wanted) or self._take_free(waiter.wanted)
                is_all_taken |= not waiter.given and not waiter.wanted
            if waiter.given:
                self._waiters.remove(waiter)
                waiter.woken.release()

    def _withdraw(self, waiter: _Waiter) -> None:
        with self._lock:
            if isinstance(waiter.given, Worker):
                waiter.given.is_busy = False
                self.serve()
            elif waiter.given is None:
                self._waiters.remove(waiter)
