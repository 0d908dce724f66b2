"""How full a container is, its limit, and what is at the head of a queue."""

from __future__ import annotations

import gc
from _collections import deque  # type: ignore[import-not-found]
from functools import lru_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from stanch.probe.heap.kinds import Kind

_LIMIT_ENDINGS = ("maxsize", "max_size", "maxlen", "max_len", "capacity", "max_entries", "max_items", "cache_size")
_LARGEST_LIMIT = 1 << 40  # So that it fits in a recording.
_lru_cache_wrapper = type(lru_cache(id))
_SIMPLE_QUEUE = "_queue.SimpleQueue"


def fullness(things: list[Any], kind: Kind, scale: float) -> tuple[int, int | None, int]:
    """Return a `HeapNode`'s `items`, `limit` and `oldest`, from a sample of its members."""
    items = round(scale * sum(map(count, things))) if (count := _counter(kind)) else 0
    is_lone = len(things) == 1
    has_limits = is_lone or kind.container is deque or kind.cls is _lru_cache_wrapper
    limits = [_limit(thing, kind) for thing in things] if has_limits else [None]
    limit = None if None in limits else round(scale * min(sum(filter(None, limits)), _LARGEST_LIMIT))
    return items, limit, _oldest(things[0], kind) if is_lone else 0


def _counter(kind: Kind) -> Callable[[Any], int] | None:
    if kind.container:
        return kind.container.__len__  # type: ignore[no-any-return]
    if kind.cls is _lru_cache_wrapper:
        return lambda cache: int(cache.cache_info().currsize)
    if kind.name == _SIMPLE_QUEUE:
        return lambda queue: int(queue.qsize())
    hidden = kind.hidden
    return (lambda thing: len(hidden(thing))) if hidden else None


def _limit(thing: Any, kind: Kind) -> int | None:
    if kind.container is deque:
        return deque.maxlen.__get__(thing)  # type: ignore[no-any-return]
    if kind.cls is _lru_cache_wrapper:
        return thing.cache_info().maxsize  # type: ignore[no-any-return]
    for name, value in dict.items(kind.attributes(thing) or {}):
        if type(name) is str and name.endswith(_LIMIT_ENDINGS) and type(value) is int and value > 0:
            return value
    return None


def _oldest(thing: Any, kind: Kind) -> int:
    if kind.container is deque:
        return id(next(deque.__iter__(thing), None))
    if kind.name != _SIMPLE_QUEUE:
        return 0
    entries = [entry for entry in gc.get_referents(thing) if entry is not kind.cls]
    if len(entries) == 1 and type(entries[0]) is list:  # Before 3.13, a list with None where it has been served.
        entries = entries[0]
    return id(next((entry for entry in entries if entry is not None), None))
