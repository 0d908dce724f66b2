"""`stanch.contain`."""

import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from dataclasses import replace
from typing import Any

from stanch.containment import serve, transport
from stanch.containment.caller import Caller
from stanch.containment.fleet import Fleet, Stats
from stanch.containment.streams import Stream, read_ahead
from stanch.model import pickling
from stanch.model.errors import StanchError
from stanch.model.sizes import parse_size


def contain(
    factory: Callable[[], Any],
    budget: str | int = "2GB",
    *,
    workers: int = 1,
    warm_up: Callable[[Any], Any] | None = None,
    device_budget: str | int | None = None,
    timeout: float | None = None,
    max_queue: int = 1000,
    idempotent: bool = False,
) -> "Contained":
    """Return a proxy for `factory()`, which lives in workers that are replaced before they outgrow the budget.

    Whatever a call changes in the model is lost at the next handover. This returns once the workers have loaded.
    """
    if not callable(factory):
        raise TypeError(f"factory must be a function that makes the model, not {type(factory).__name__}")
    if workers < 1 or max_queue < 0 or (timeout is not None and timeout <= 0):
        raise ValueError("workers must be at least 1, max_queue at least 0, and timeout above 0")
    try:
        recipe = pickling.dumps((factory, warm_up))
    except Exception as error:
        raise StanchError(f"the factory cannot be sent to a worker: {error}") from error
    device_bytes = None if device_budget is None else parse_size(device_budget)
    fleet = Fleet(recipe, workers, parse_size(budget), device_bytes, read_ahead)
    fleet.start()
    return Contained(_Lease(Caller(fleet, workers, max_queue, idempotent), workers), (), timeout)


class _Lease:
    """Closes the workers once no proxy is left. At exit they end with the parent."""

    def __init__(self, caller: Caller, workers: int) -> None:
        self.caller, self.workers = caller, workers
        weakref.finalize(self, caller.close_soon).atexit = False


class _Attribute:
    _lease: _Lease
    _path: tuple[str, ...]
    _timeout: float | None

    def __init__(self, lease: _Lease, path: tuple[str, ...], timeout: float | None) -> None:
        vars(self).update(_lease=lease, _path=path, _timeout=timeout)

    def __setattr__(self, name: str, _value: object) -> None:
        self.__delattr__(name)

    def __delattr__(self, name: str) -> None:
        path = ".".join((*self._path, name))
        raise AttributeError(f"{path} cannot be changed here, since each worker starts afresh. Set it in the factory.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_lease", "_path", "_timeout"):
            raise AttributeError(name)
        kind = _AsyncAttribute if isinstance(self, _AsyncAttribute) else _Attribute
        return kind(self._lease, (*self._path, name), self._timeout)

    def _keep_alive_for(self, result: Any) -> Any:
        if type(result) is Stream:
            result.owner = self._lease
        return result

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._keep_alive_for(self._lease.caller.call(self._request(arguments, keywords), self._timeout))

    def _request(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> transport.Packed:
        return transport.pack((serve.CALL, self._path, arguments, keywords), (*arguments, *keywords.values()))


class _AsyncAttribute(_Attribute):
    def __call__(self, /, *arguments: Any, **keywords: Any) -> "_Pending":
        # The arguments are taken as they are now: the caller goes on, and may write to them, before the call is sent.
        request = transport.detach(self._request(arguments, keywords))

        async def call() -> Any:
            return self._keep_alive_for(await self._lease.caller.call_async(request, self._timeout))

        return _Pending(call())


class _Pending(Coroutine[Any, Any, Any]):
    """A coroutine that `async for` also accepts, for a method that returns a generator."""

    def __init__(self, call: Coroutine[Any, Any, Any]) -> None:
        self._call = call

    def send(self, value: Any) -> Any:
        return self._call.send(value)

    def throw(self, *error: Any) -> Any:
        return self._call.throw(*error)

    def close(self) -> None:
        self._call.close()

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._call.__await__()

    async def __aiter__(self) -> AsyncIterator[Any]:
        stream = await self._call
        if not isinstance(stream, Stream):
            raise TypeError(f"async for needs a method that returns a generator, not {type(stream).__name__}")
        try:
            async for item in stream:
                yield item
        finally:
            stream.close()


class Contained(_Attribute):
    """What `contain` returns. Every attribute but those below is the model's, to call or to read by calling."""

    @property
    def aio(self) -> Any:
        """The same model, with calls to await."""
        return _AsyncAttribute(self._lease, (), self._timeout)

    @property
    def stats(self) -> Stats:
        """The counts and sizes so far."""
        caller = self._lease.caller
        stats = caller.fleet.stats()
        return replace(stats, queued=max(stats.queued, caller.admitted - self._lease.workers))

    def with_timeout(self, seconds: float | None) -> "Contained":
        """Return a proxy for the same workers, whose calls have this time-out."""
        return Contained(self._lease, (), seconds)

    def close(self) -> None:
        """Let the calls under way finish, refuse all others, and end the workers."""
        self._lease.caller.close()

    def __enter__(self) -> "Contained":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
