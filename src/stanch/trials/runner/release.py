"""Let go of a suspect, at the very end of a trial, to see what memory comes back."""

import gc
import re
import sys
from collections import deque
from collections.abc import Iterator
from types import FunctionType
from typing import Any

_STEP = re.compile(r'\.(\w+)|\["([^"]*)"\]|(\[\*\])| → (\w+)')
_MOST_ENTRIES = 12
_CONTAINERS = (dict, list, set, deque, bytearray)
_NOTHING_TO_FREE = (type(None), bool, int, float)


def clear(expression: str, roots: dict[str, Any]) -> str | None:
    """Empty the containers that a holder's expression leads to, and return the method that did it."""
    root = re.match(r"[\w.]*", expression)
    names = root[0].split(".") if root else []
    prefixes = [".".join(names[:length]) for length in range(len(names), 0, -1)]
    start = next((prefix for prefix in prefixes if prefix in roots or prefix in sys.modules), None)
    if start is None or _STEP.sub("", expression[len(start) :]):
        return None
    found = [roots[start] if start in roots else sys.modules[start]]
    for step in _STEP.finditer(expression, len(start)):
        found = [target for thing in found for target in _follow(thing, *step.groups())]
    emptiers = [
        thing.clear if isinstance(thing, _CONTAINERS) else getattr(thing, "cache_clear", None) for thing in found
    ]
    del found
    for empty in filter(None, emptiers):
        empty()
    gc.collect()
    return next((empty.__name__ for empty in emptiers if empty), None)


def _follow(
    thing: Any, attribute: str | None, key: str | None, any_item: str | None, cell: str | None
) -> Iterator[Any]:
    if attribute and hasattr(thing, attribute):
        yield getattr(thing, attribute)
    elif key is not None and key in thing:
        yield thing[key]
    elif any_item:
        yield from list(thing.values() if isinstance(thing, dict) else thing)
    elif cell and isinstance(thing, FunctionType) and thing.__closure__:
        yield thing.__closure__[thing.__code__.co_freevars.index(cell)].cell_contents


def entries(state: Any) -> list[str]:
    """Return the expressions of the parts of the state that can be dropped one by one."""
    if (
        type(state) is dict
        and len(state) <= _MOST_ENTRIES
        and all(type(key) is str and key.isidentifier() for key in state)
    ):
        return [f'state["{key}"]' for key, value in state.items() if not isinstance(value, _NOTHING_TO_FREE)]
    return [] if state is None else ["state"]


def drop(entry: str, roots: dict[str, Any]) -> None:
    if entry == "state":
        del roots["state"]
    else:
        del roots["state"][entry.removeprefix('state["').removesuffix('"]')]
    gc.collect()
