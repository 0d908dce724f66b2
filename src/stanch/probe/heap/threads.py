"""Count the threads by kind."""

from __future__ import annotations

import threading

from stanch.probe.heap.names import vocabulary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from stanch.probe.heap.forest import Forest


def count_threads(forest: Forest) -> dict[str, int]:
    """Threads are told apart by class and function. Their names may hold data."""
    counts: dict[str, int] = {}
    for thread in vars(threading)["_active"].values():
        kind = forest.kinds.of(thread)
        target: Any = (kind.attributes(thread) or {}).get("_target")
        if forest.kinds.of(target).name == "method":
            target = target.__func__
        name = kind.name
        if forest.kinds.of(target).name == "function":
            function = vocabulary.code_name(target.__code__, target.__qualname__)
            name += f" running {vocabulary.module_name(target.__module__)}.{function}"
        counts[name] = counts.get(name, 0) + 1
    return counts
