"""Make one call, or take one item of a stream, on a borrowed worker."""

import asyncio
import contextlib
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
from stanch.containment.worker import NotDeliveredError, Worker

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
        self.abandoned: SimpleQueue[tuple[Worker, int] | None] = SimpleQueue()
        threading.Thread(target=self._close_abandoned, name="stanch-contain", daemon=True).start()

    def call(
        self, path: tuple[str, ...], arguments: tuple[Any, ...], keywords: dict[str, Any], timeout: float | None
    ) -> Any:
        request = self._admit(path, arguments, keywords)
        try:
            return self._run(request, _deadline(timeout), timeout)
        finally:
            self._leave()

    async def call_async(
        self, path: tuple[str, ...], arguments: tuple[Any, ...], keywords: dict[str, Any], timeout: float | None
    ) -> Any:
        request = self._admit(path, arguments, keywords)
        cancelled = threading.Event()
        try:
            future = self._call_threads.submit(self._run, request, _deadline(timeout), timeout, cancelled.is_set)
        except RuntimeError:
            self._leave()
            raise WorkerError("the contained model has been closed") from None
        future.add_done_callback(self._leave)
        try:
            return await asyncio.wrap_future(future)
        finally:
            cancelled.set()

    def take(self, worker: Worker, number: int, is_closing: bool, timeout: float | None) -> tuple[str, Any]:
        deadline, kind = _deadline(timeout), serve.END if is_closing else None
        self.fleet.line.borrow(deadline, worker)
        try:
            kind, value = worker.open(
                worker.exchange(transport.pack((serve.NEXT, number, (is_closing,), {}), ()), deadline)
            )
        except NotDeliveredError:
            raise WorkerError(f"worker {worker.pid} ended in the middle of the stream") from None
        finally:
            self.fleet.give_back(worker, streams=-(kind == serve.END), is_call=False)
        return kind, value

    async def in_thread(self, work: Callable[[], Any]) -> Any:
        return await asyncio.wrap_future(self._stream_threads.submit(work))

    def close_soon(self) -> None:
        """Safe in a finalizer."""
        self.abandoned.put(None)

    def close(self) -> None:
        if self._pid == os.getpid():
            self.close_soon()
            self.fleet.close()
            self._call_threads.shutdown(wait=False)
            self._stream_threads.shutdown(wait=False)

    def _admit(self, path: tuple[str, ...], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> transport.Packed:
        if self._pid != os.getpid():
            raise WorkerError("the model was contained before this process was forked. Call contain() after the fork.")
        request = transport.pack((serve.CALL, path, arguments, keywords), (*arguments, *keywords.values()))
        with self._lock:
            if self.admitted >= self._most_admitted:
                raise OverloadedError(f"{self._max_queue:,} calls are waiting already. max_queue sets that limit.")
            self.admitted += 1
        return request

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
            worker, kind, is_call = self.fleet.line.borrow(deadline), None, False
            try:
                if is_cancelled():
                    return None
                if deadline and time.monotonic() >= deadline:
                    raise TimeoutError("the call timed out in the queue, and was not run")
                is_call = True
                kind, value = worker.open(worker.exchange(request, deadline))
                return Stream(self, worker, value, timeout) if kind == serve.STREAM else value
            except NotDeliveredError:
                continue
            except WorkerError:
                if not worker.is_broken or (replays := replays - 1) < 0:
                    raise
            finally:
                self.fleet.give_back(worker, streams=kind == serve.STREAM, is_call=is_call)
        raise WorkerError("each new worker died before it read the call")

    def _close_abandoned(self) -> None:
        while stream := self.abandoned.get():
            with contextlib.suppress(WorkerError):
                self.take(*stream, is_closing=True, timeout=None)
        self.close()


class Stream:
    """A generator in a worker, for `for` and for `async for`. Each item is made when it is asked for."""

    def __init__(self, caller: Caller, worker: Worker, number: int, timeout: float | None) -> None:
        self._caller, self._worker, self._number, self._timeout = caller, worker, number, timeout
        self._is_open = True
        self.owner: object = None
        """What must live as long as the stream does."""

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Any:
        kind, value = self._take()
        if kind == serve.END:
            raise StopIteration
        return value

    def __aiter__(self) -> "Stream":
        return self

    async def __anext__(self) -> Any:
        kind, value = await self._caller.in_thread(self._take)
        if kind == serve.END:
            raise StopAsyncIteration
        return value

    def close(self) -> None:
        """Safe anywhere, also in a finalizer: another thread does the work."""
        if self._is_open:
            self._is_open = False
            self._caller.abandoned.put((self._worker, self._number))

    __del__ = close

    def _take(self) -> tuple[str, Any]:
        if not self._is_open:
            return serve.END, None
        try:
            kind, value = self._caller.take(self._worker, self._number, False, self._timeout)
        except BaseException:
            self.close()
            raise
        self._is_open &= kind != serve.END
        return kind, value


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout
