"""Look at a suspect, and let go of it at the very end of a trial, to see what memory comes back."""

import gc
import sys
from collections import deque
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from stanch.model.holder_paths import HolderPath, Step

_MOST_ENTRIES = 12
_CONTAINERS = (dict, list, set, deque, bytearray)
_NOTHING_TO_FREE = (type(None), bool, int, float)


def describe(expression: str, roots: dict[str, Any]) -> list[tuple[int, list[str], str]]:
    """For each object on the way to a holder, return its number of steps, its classes and its class's file.

    A module stands for itself.
    """
    path, described = HolderPath.parse(expression), []
    for count, found in _walk(path, roots) if path else ():
        for thing in found[:1]:
            kind = type(thing)
            if isinstance(thing, ModuleType):
                module, names = thing, [thing.__name__]
            else:
                module = sys.modules.get(thing.__module__ if hasattr(thing, "__qualname__") else kind.__module__, sys)
                names = [f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__]
            described.append((count, names, str(getattr(module, "__file__", None) or "")))
    return described


def clear(expression: str, roots: dict[str, Any]) -> str | None:
    """Empty the containers that a holder's expression leads to, and return the method that did it."""
    path = HolderPath.parse(expression)
    if path is None or not path.is_whole:
        return None
    emptiers = [
        thing.clear if isinstance(thing, _CONTAINERS) else getattr(thing, "cache_clear", None)
        for count, found in _walk(path, roots)
        if count == len(path.steps)
        for thing in found
    ]
    for empty in filter(None, emptiers):
        empty()
    gc.collect()
    return next((empty.__name__ for empty in emptiers if empty), None)


def _walk(path: HolderPath, roots: dict[str, Any]) -> Iterator[tuple[int, list[Any]]]:
    """Yield the objects that each number of steps leads to, from the variable or the innermost module on."""
    if path.root in roots:
        start, found = 0, [roots[path.root]]
    else:
        modules = [count for count in range(len(path.steps) + 1) if str(path.first(count)) in sys.modules]
        if not modules:
            return
        start, found = modules[-1], [sys.modules[str(path.first(modules[-1]))]]
    yield start, found
    for count, step in enumerate(path.steps[start:], start + 1):
        found = [target for thing in found for target in _follow(thing, step)]
        yield count, found


def _follow(thing: Any, step: Step) -> Iterator[Any]:
    if step.kind == "attribute" and hasattr(thing, step.name):
        yield getattr(thing, step.name)
    elif step.kind == "key" and isinstance(thing, dict) and step.name in thing:
        yield thing[step.name]
    elif step.kind == "any" and isinstance(thing, dict | list | tuple | set | frozenset | deque):
        yield from list(thing.values() if isinstance(thing, dict) else thing)
    elif step.kind == "cell" and isinstance(thing, FunctionType) and step.name in thing.__code__.co_freevars:
        yield (thing.__closure__ or ())[thing.__code__.co_freevars.index(step.name)].cell_contents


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
