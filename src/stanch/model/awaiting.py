"""Let users' functions be async where stanch calls them from plain code."""

import inspect
from typing import Any


class Awaiter:
    """Runs coroutines on one loop, so that what they set up lasts from one to the next."""

    def __init__(self) -> None:
        self._loop: Any = None

    def finish(self, result: Any) -> Any:
        if not inspect.iscoroutine(result):
            return result
        if self._loop is None:
            import asyncio

            self._loop = asyncio.new_event_loop()
        return self._loop.run_until_complete(result)
