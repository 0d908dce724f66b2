"""How full a container is, its limit, and what is at the head of a queue."""

from __future__ import annotations

import gc
from _collections import deque  # type: ignore[import-not-found]

from stanch.probe.heap import limits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from stanch.probe.heap.kinds import Kind

_SIMPLE_QUEUE = "_queue.SimpleQueue"


def fullness(things: list[Any], kind: Kind, scale: float) -> tuple[int, int | None, int]:
    """Return a `HeapNode`'s `items`, `limit` and `oldest`, from a sample of its members."""
    items = round(scale * sum(map(count, things))) if (count := _counter(kind)) else 0
    return items, limits.own(things, kind, scale), _oldest(things[0], kind) if len(things) == 1 else 0


def _counter(kind: Kind) -> Callable[[Any], int] | None:
    if kind.container:
        return kind.container.__len__  # type: ignore[no-any-return]
    if kind.cls is limits.LRU_CACHE:
        return lambda cache: int(cache.cache_info().currsize)
    if kind.name == _SIMPLE_QUEUE:
        return lambda queue: int(queue.qsize())
    hidden = kind.hidden
    return (lambda thing: len(hidden(thing))) if hidden else None


def _oldest(thing: Any, kind: Kind) -> int:
    if kind.container is deque:
        return id(next(deque.__iter__(thing), None))
    if kind.name != _SIMPLE_QUEUE:
        return 0
    entries = [entry for entry in gc.get_referents(thing) if entry is not kind.cls]
    if len(entries) == 1 and type(entries[0]) is list:  # Before 3.13, a list with None where it has been served.
        entries = entries[0]
    return id(next((entry for entry in entries if entry is not None), None))
