"""Sum the heap up by path, as the rows of `HeapNode`s."""

from __future__ import annotations

import gc
import sys

from stanch.probe import adapters
from stanch.probe.heap import containers
from stanch.probe.heap.forest import Forest
from stanch.probe.heap.kinds import Kinds
from stanch.probe.heap.labels import Labeller
from stanch.probe.heap.orphans import walk_orphans
from stanch.probe.heap.roots import walk_from_roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Row = tuple[int, str, str, str, int, int, int, int, int, int | None, int]

_SMALLEST_BYTES = 8192  # Lighter paths stay in their parent's total.
# Light objects can stand for threads, descriptors or native memory: keep crowds, and all near the user's code.
_CROWD = 8
_SMALLEST_NEAR_BYTES = 300
_NEAR_DEPTH = 5
_DEEPEST = 24
_MOST_NODES = 60_000


def capture(kept: list[object]) -> tuple[list[Row], dict[str, int]]:
    """Return the nodes and a census of the threads.

    `kept` gains first all that refers to the program's objects, then what the adapters made.
    """
    tracked = gc.get_objects()
    holders: list[object] = [tracked]
    kept.append(holders)
    forest = Forest(Kinds(adapters.inspectors(kept)))
    holders.append(forest)
    forest.seen.update((id(kept), id(tracked)))
    walk_from_roots(forest, tracked)
    walk_orphans(forest, tracked)
    forest.sum_up()
    return _rows(forest, Labeller(forest)), _count_threads(forest)


def _rows(forest: Forest, labeller: Labeller) -> list[Row]:
    rows: list[Row] = []
    waiting = [
        (-1, name, root, members, 0, root in ("module", "frame")) for (root, name), members in forest.roots.items()
    ]
    for parent, label, root, members, depth, is_users in waiting:
        total_bytes = sum(map(forest.total_bytes.__getitem__, members))
        is_near = (is_users and depth <= _NEAR_DEPTH) or len(members) >= _CROWD
        if total_bytes < (_SMALLEST_NEAR_BYTES if is_near else _SMALLEST_BYTES):
            continue
        first = forest.objects[members[0]]
        kind = forest.kinds.of(first)
        items = sum([containers.items(forest.objects[member], kind) for member in members]) if root != "garbage" else 0
        alone = len(members) == 1
        total_objects = sum(map(forest.total_objects.__getitem__, members))
        limit, oldest = (containers.limit(first, kind), containers.oldest(first, kind)) if alone else (None, 0)
        rows.append(
            (
                parent,
                label,
                kind.name,
                root,
                len(members),
                id(first),
                total_bytes,
                total_objects,
                items,
                limit,
                oldest,
                0,
                "",
            )
        )
        if depth < _DEEPEST and len(rows) < _MOST_NODES:
            groups = _group_children(forest, labeller, members, root)
            waiting += [(len(rows) - 1, step, "", group, depth + 1, is_users) for (step, _), group in groups.items()]
    return rows


def _group_children(
    forest: Forest, labeller: Labeller, members: list[int], root: str
) -> dict[tuple[str, int], list[int]]:
    groups: dict[tuple[str, int], list[int]] = {}
    for member in members:
        if forest.total_objects[member] > 1:
            for label, child in labeller.children(member, root):
                groups.setdefault((label, id(type(forest.objects[child]))), []).append(child)
    return groups


def _count_threads(forest: Forest) -> dict[str, int]:
    """Threads are told apart by class and function. Their names may hold data."""
    counts: dict[str, int] = {}
    for thread in getattr(sys.modules.get("threading"), "_active", {}).values():
        kind = forest.kinds.of(thread)
        target: Any = (kind.attributes(thread) or {}).get("_target")
        if type(target).__name__ == "method":
            target = target.__func__
        name = kind.name
        if type(target).__name__ == "function":
            name += f" running {target.__module__}.{target.__qualname__}"
        counts[name] = counts.get(name, 0) + 1
    return counts
