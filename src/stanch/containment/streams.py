"""The generators that workers have open, and the items that have been taken from them."""

import asyncio
import contextlib
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from stanch.containment import serve, transport
from stanch.containment.errors import WorkerError
from stanch.containment.fleet import Fleet
from stanch.containment.worker import NotDeliveredError, Worker

# Reading ahead holds calls up and fills the caller's process, and a stream may be endless. These cover a long
# answer of a language model.
_MOST_ITEMS_AHEAD = 100_000
_MOST_BYTES_AHEAD = 64e6
_MOST_SECONDS_AHEAD = 60.0


class Remote:
    """One generator in one worker. The worker lists it in `streams` until it has ended there."""

    def __init__(self, fleet: Fleet, worker: Worker, number: int) -> None:
        self._fleet, self._worker, self._number = fleet, worker, number
        self._replies: deque[tuple[str, Any]] = deque()
        worker.streams.add(self)

    def pop(self) -> tuple[str, Any] | None:
        self._worker.used_at = time.monotonic()  # The stream is still being read.
        try:
            return self._replies.popleft()
        except IndexError:
            return None

    def wait_for_reply(self, timeout: float | None) -> None:
        try:
            if not self._replies:
                self._fetch(transport.deadline_in(timeout))
        except WorkerError:
            if not self._replies:  # Or it was read to its end, and the worker let go, in the meantime.
                raise

    def read_ahead(self, deadline: float, most_bytes: float) -> None:
        """Take the remaining items now, so that the worker can go."""
        while self in self._worker.streams and most_bytes > 0 and len(self._replies) < _MOST_ITEMS_AHEAD:
            if time.monotonic() >= deadline:
                return
            # An item that is begun gets its time, since to give it up is to kill the worker.
            most_bytes -= self._fetch(transport.deadline_in(_MOST_SECONDS_AHEAD), is_ahead=True)

    def close(self) -> None:
        with contextlib.suppress(WorkerError):
            self._fetch(None, is_closing=True)

    def _fetch(self, deadline: float | None, is_ahead: bool = False, is_closing: bool = False) -> int:
        """Add the next reply to those that wait, and return its bytes."""
        worker = self._fleet.line.borrow(deadline, self._worker)
        try:
            if self not in worker.streams or (self._replies and not is_ahead and not is_closing):
                return 0
            body, buffers = worker.exchange(self._request(is_closing), deadline)
            try:
                kind, value = worker.open((body, buffers))
            except Exception as error:
                kind, value = serve.ERROR, error
            self._replies.append((kind, value))
            if kind == serve.ERROR and not is_closing:  # An item that cannot be sent leaves its generator open.
                worker.exchange(self._request(True), deadline)
            if kind != serve.VALUE:
                worker.streams.discard(self)
            return len(body) + sum(map(len, buffers))
        except NotDeliveredError:
            raise WorkerError(f"worker {worker.pid} ended in the middle of the stream") from None
        finally:
            self._fleet.give_back(worker, is_call=False)

    def _request(self, is_closing: bool) -> transport.Packed:
        return transport.pack((serve.NEXT, self._number, (is_closing,), {}), ())


def read_ahead(worker: Worker) -> None:
    """Calls wait for this worker to go, and it waits for its streams, whose readers may be making those calls."""
    deadline, remotes = time.monotonic() + _MOST_SECONDS_AHEAD, list(worker.streams)
    for remote in remotes:
        with contextlib.suppress(WorkerError, TimeoutError):  # Its reader is told, at the next item.
            remote.read_ahead(deadline, _MOST_BYTES_AHEAD / len(remotes))


class Stream:
    """A generator in a worker, for `for` and for `async for`. Each item is made when it is asked for, unless a
    handover needs the worker sooner."""

    def __init__(
        self, remote: Remote, timeout: float | None, threads: ThreadPoolExecutor, abandoned: SimpleQueue[Remote | None]
    ) -> None:
        self._remote, self._timeout, self._threads, self._abandoned = remote, timeout, threads, abandoned
        self._is_open = True
        self.owner: object = None
        """What must live as long as the stream does."""

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Any:
        while not (reply := self._pop()):
            self._wait()
        return self._item(reply, StopIteration)

    def __aiter__(self) -> "Stream":
        return self

    async def __anext__(self) -> Any:
        while not (reply := self._pop()):
            # If this wait is cancelled, the item is kept for the next.
            await asyncio.wrap_future(self._threads.submit(self._wait))
        return self._item(reply, StopAsyncIteration)

    def close(self) -> None:
        """Safe anywhere, also in a finalizer: another thread does the work."""
        if self._is_open:
            self._is_open = False
            self._abandoned.put(self._remote)

    __del__ = close

    def _wait(self) -> None:
        try:
            if self._is_open:
                self._remote.wait_for_reply(self._timeout)
        except BaseException:
            self.close()
            raise

    def _pop(self) -> tuple[str, Any] | None:
        return self._remote.pop() if self._is_open else (serve.END, None)

    def _item(self, reply: tuple[str, Any], end: type[Exception]) -> Any:
        kind, value = reply
        if kind == serve.VALUE:
            return value
        self._is_open = False
        if kind == serve.ERROR:
            raise value
        raise end
