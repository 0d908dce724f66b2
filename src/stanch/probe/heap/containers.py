"""How full a container is, its limit, and what is at the head of a queue."""

from __future__ import annotations

import gc
from _collections import deque  # type: ignore[import-not-found]
from functools import lru_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from stanch.probe.heap.kinds import Kind

_LIMIT_ENDINGS = ("maxsize", "max_size", "maxlen", "max_len", "capacity", "max_entries", "max_items", "cache_size")
_lru_cache_wrapper = type(lru_cache(id))
_SIMPLE_QUEUE = "_queue.SimpleQueue"


def items(thing: Any, kind: Kind) -> int:
    if kind.container:
        return int(kind.container.__len__(thing))
    if kind.cls is _lru_cache_wrapper:
        return int(thing.cache_info().currsize)
    if kind.name == _SIMPLE_QUEUE:
        return int(thing.qsize())
    return len(kind.hidden(thing)) if kind.hidden else 0


def limit(thing: Any, kind: Kind) -> int | None:
    if kind.container is deque:
        return deque.maxlen.__get__(thing)  # type: ignore[no-any-return]
    if kind.cls is _lru_cache_wrapper:
        return thing.cache_info().maxsize  # type: ignore[no-any-return]
    for name, value in dict.items(kind.attributes(thing) or {}):
        if type(name) is str and name.endswith(_LIMIT_ENDINGS) and type(value) is int and value > 0:
            return value
    return None


def oldest(thing: Any, kind: Kind) -> int:
    if kind.container is deque:
        return id(next(deque.__iter__(thing), None))
    if kind.name != _SIMPLE_QUEUE:
        return 0
    entries = [entry for entry in gc.get_referents(thing) if entry is not kind.cls]
    if len(entries) == 1 and type(entries[0]) is list:  # Before 3.13, a list with None where it has been served.
        entries = entries[0]
    return id(next((entry for entry in entries if entry is not None), None))
