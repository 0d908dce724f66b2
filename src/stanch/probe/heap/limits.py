"""The limits that containers really have: their own, or one that their owner's code enforces."""

from __future__ import annotations

from _collections import deque  # type: ignore[import-not-found]
from functools import lru_cache
from types import FunctionType, MemberDescriptorType

from stanch.probe.heap.kinds import mro_of, namespace_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from stanch.probe.heap.kinds import Kind

LRU_CACHE = type(lru_cache(id))
EVERY_ATTRIBUTE = ""

_LIMIT_WORDS = ("max", "capacity", "limit", "cache_size")
_ENFORCING = frozenset({"pop", "popitem", "popleft", "clear", "remove", "discard", "heappop", "full", "not_full"})
_COLLECTION_METHODS = frozenset({"__setitem__", "qsize"})
_LARGEST = 1 << 40  # So that it fits in a recording.
_DELETE_ITEM = bytes(set(compile("del a[b]", "", "exec").co_code[::2]) - set(compile("a[b]", "", "exec").co_code[::2]))


def own(things: list[Any], kind: Kind, scale: float) -> int | None:
    """Return the most entries that the members of a path will keep, from a sample of them."""
    if kind.container is deque:
        limits = list(map(deque.maxlen.__get__, things))
    elif kind.cls is LRU_CACHE:
        limits = [thing.cache_info().maxsize for thing in things]
    else:
        limits = [enforced(things[0], kind).get(EVERY_ATTRIBUTE) if len(things) == 1 else None]
    return None if None in limits else round(scale * min(sum(limits), _LARGEST))


def enforced(thing: Any, kind: Kind) -> dict[str, int]:
    """Return an object's limits, by the label of the attribute that each applies to.

    A number is a limit if one method reads it and removes entries, or waits for room. It applies to the attributes that
    this method uses, and to all of an object that is itself a collection.
    """
    numbers = {
        name: min(value, _LARGEST)
        for name, value in [*dict.items(kind.attributes(thing) or {}), *_slots(thing, kind)]
        if type(value) is int and value > 0 and type(name) is str and any(word in name for word in _LIMIT_WORDS)
    }
    namespaces = [namespace_of(base) for base in mro_of(kind.cls) or ()] if numbers else []
    is_collection = any(name in namespace for namespace in namespaces for name in _COLLECTION_METHODS)
    limits: dict[str, int] = {}
    for code in [value.__code__ for space in namespaces for value in space.values() if type(value) is FunctionType]:
        read = [numbers[name] for name in code.co_names if name in numbers]
        deletes = any(operation in code.co_code[::2] for operation in _DELETE_ITEM)
        if len(read) == 1 and code.co_name != "__init__" and (deletes or _ENFORCING.intersection(code.co_names)):
            labels = [EVERY_ATTRIBUTE] if is_collection else ["." + name for name in code.co_names]
            limits.update(dict.fromkeys(labels, read[0]))
    return limits


def _slots(thing: Any, kind: Kind) -> list[tuple[str, object]]:
    found = []
    for namespace in map(namespace_of, mro_of(kind.cls) or ()):
        for name, slot in namespace.items() if "__slots__" in namespace else ():
            try:
                found += [(name, slot.__get__(thing))] if type(slot) is MemberDescriptorType else []
            except (AttributeError, TypeError):
                continue  # Not set, or another class's.
    return found
