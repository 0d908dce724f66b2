"""Let users' functions be async, or lazy, where stanch calls them from plain code."""

import inspect
from collections.abc import Callable
from itertools import islice
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Literal

Style = Literal["plain", "coroutine", "generator", "async generator"]

_LAZY: dict[type, Style] = {
    CoroutineType: "coroutine",
    GeneratorType: "generator",
    AsyncGeneratorType: "async generator",
}
_PARTS_SEARCHED = 16  # Enough for a tuple or a record. A list of lazy results has one at its start.


def style_of(result: Any) -> Style:
    """Tell from what a function returned how a wrapper must call it."""
    is_awaitable = hasattr(type(result), "__await__") and not _is_future(result)
    return _LAZY.get(type(result), "coroutine" if is_awaitable else "plain")


def is_stream(result: Any) -> bool:
    """Generators, and such as `map` objects and text streamers, but not files."""
    kind = type(result)
    return (hasattr(kind, "__next__") or hasattr(kind, "__anext__")) and not hasattr(result, "read")


class Awaiter:
    """Runs coroutines on one loop, so that what they set up lasts from one to the next.

    `call(function, argument)` runs the loop, which may have to be in another thread.
    """

    def __init__(self, call: Callable[[Any, Any], Any] = lambda function, argument: function(argument)) -> None:
        self._loop: Any = None
        self._call = call

    def finish(self, result: Any) -> Any:
        return self._await(result) if inspect.iscoroutine(result) else result

    def exhaust(self, result: Any, on_value: Callable[[Any], None]) -> None:
        """Do all the work that a result has put off. Each value that it yields goes to `on_value`, and is not kept."""
        if _is_future(result):
            if not result.get_loop().is_running():
                result = self._call(result.get_loop().run_until_complete, result)
        elif style_of(result) == "coroutine":
            result = self._await(result)
        # A task that a coroutine returns is under way. To wait for it would hide a backlog.
        while inspect.iscoroutine(result):
            result = self._await(result)
        is_lazy = is_stream(result)
        if is_lazy and hasattr(type(result), "__anext__"):
            self._await(_drain(result, on_value))
        elif is_lazy or (parts := _parts_if_lazy(result)):
            for part in result if is_lazy else parts:
                self.exhaust(part, on_value) if _is_unstarted(part) else on_value(part)
        else:
            on_value(result)

    def close(self) -> None:
        if self._loop is not None:
            self._loop.close()

    def _await(self, awaitable: Any) -> Any:
        if self._loop is None:
            import asyncio

            self._loop = asyncio.new_event_loop()
        return self._call(self._loop.run_until_complete, awaitable)


async def _drain(stream: Any, on_value: Callable[[Any], None]) -> None:
    async for item in stream:
        on_value(item)


def _is_future(result: Any) -> bool:
    return hasattr(type(result), "__await__") and hasattr(type(result), "get_loop")


def _is_unstarted(value: Any) -> bool:
    """A generator that has started is someone's state, and may be endless."""
    if type(value) is GeneratorType:
        return inspect.getgeneratorstate(value) == inspect.GEN_CREATED
    if type(value) is CoroutineType:
        return inspect.getcoroutinestate(value) == inspect.CORO_CREATED
    return type(value) is AsyncGeneratorType


def _parts_if_lazy(result: Any) -> list[Any]:
    """Return the parts of a result such as `(status, body)` or a list of coroutines, if any of them has yet to run."""
    parts = result.values() if type(result) is dict else result if type(result) in (tuple, list) else ()
    return list(parts) if any(map(_is_unstarted, islice(parts, _PARTS_SEARCHED))) else []
