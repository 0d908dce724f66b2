"""Make one call on a borrowed worker."""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from stanch.containment import serve, transport
from stanch.containment.errors import OverloadedError, WorkerError
from stanch.containment.fleet import Fleet
from stanch.containment.streams import Remote, Stream
from stanch.containment.worker import NotDeliveredError

_MOST_REPLAYS = 2  # A call that kills each worker must not go on doing so.
_MOST_UNDELIVERED = 20


class Caller:
    def __init__(self, fleet: Fleet, workers: int, max_queue: int, is_idempotent: bool) -> None:
        self.fleet = fleet
        self._pid = os.getpid()
        self._replays = _MOST_REPLAYS if is_idempotent else 0
        self._max_queue = max_queue
        self._most_admitted = workers + max_queue
        self.admitted = 0
        self._lock = threading.Lock()
        # Streams have threads of their own: calls may be waiting for a worker that waits for its streams to end.
        self._call_threads = ThreadPoolExecutor(workers + 1, "stanch-call")
        self._stream_threads = ThreadPoolExecutor(2 * workers + 1, "stanch-stream")
        self._abandoned: SimpleQueue[Remote | None] = SimpleQueue()
        threading.Thread(target=self._close_abandoned, name="stanch-contain", daemon=True).start()

    def call(self, request: transport.Packed, timeout: float | None) -> Any:
        self._admit()
        try:
            return self._run(request, transport.deadline_in(timeout), timeout)
        finally:
            self._leave()

    async def call_async(self, request: transport.Packed, timeout: float | None) -> Any:
        self._admit()
        cancelled, deadline = threading.Event(), transport.deadline_in(timeout)

        def run() -> tuple[Any, Exception | None]:
            # A future would refuse the model's StopIteration, and take its CancelledError for the caller's own.
            try:
                return self._run(request, deadline, timeout, cancelled.is_set), None
            except Exception as error:
                return None, error

        try:
            future = self._call_threads.submit(run)
        except RuntimeError:
            self._leave()
            raise WorkerError("the contained model has been closed") from None
        future.add_done_callback(self._leave)
        try:
            result, error = await asyncio.wrap_future(future)
        finally:
            cancelled.set()
        if error is None:
            return result
        try:
            raise error
        finally:
            del error, future  # Or its traceback would keep this frame, and the request, in a cycle.

    def close_soon(self) -> None:
        """Safe in a finalizer."""
        self._abandoned.put(None)

    def close(self) -> None:
        if self._pid == os.getpid():
            self.close_soon()
            self.fleet.close()
            self._call_threads.shutdown(wait=False)
            self._stream_threads.shutdown(wait=False)

    def _admit(self) -> None:
        if self._pid != os.getpid():
            raise WorkerError("the model was contained before this process was forked. Call contain() after the fork.")
        with self._lock:
            if self.admitted >= self._most_admitted:
                raise OverloadedError(f"{self._max_queue:,} calls are waiting already. max_queue sets that limit.")
            self.admitted += 1

    def _leave(self, _future: object = None) -> None:
        with self._lock:
            self.admitted -= 1

    def _run(
        self,
        request: transport.Packed,
        deadline: float | None,
        timeout: float | None,
        is_cancelled: Callable[[], bool] = bool,
    ) -> Any:
        replays = self._replays
        for _ in range(_MOST_UNDELIVERED):
            worker, is_call = self.fleet.line.borrow_if_free(), False
            if worker is None:
                request = transport.detach(request)  # Another thread may write to an array while the call waits.
                worker = self.fleet.line.borrow(deadline)
            try:
                if is_cancelled():
                    return None
                if deadline and time.monotonic() >= deadline:
                    raise TimeoutError("the call timed out in the queue, and was not run")
                is_call = True
                kind, value = worker.open(worker.exchange(request, deadline))
                if kind == serve.STREAM:
                    return Stream(Remote(self.fleet, worker, value), timeout, self._stream_threads, self._abandoned)
                return value
            except NotDeliveredError:
                continue
            except WorkerError:
                if not worker.is_broken or (replays := replays - 1) < 0:
                    raise
            finally:
                self.fleet.give_back(worker, is_call=is_call)
        raise WorkerError("each new worker died before it read the call")

    def _close_abandoned(self) -> None:
        while remote := self._abandoned.get():
            remote.close()
        self.close()
