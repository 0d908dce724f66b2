"""Sum the heap up by path, as the rows of `HeapNode`s."""

from __future__ import annotations

import gc

from stanch.probe import adapters
from stanch.probe.heap import census, containers, limits, weight
from stanch.probe.heap.batches import MOST_OPENED, Batch
from stanch.probe.heap.forest import Forest
from stanch.probe.heap.kinds import Kinds
from stanch.probe.heap.labels import Labeller
from stanch.probe.heap.orphans import walk_orphans
from stanch.probe.heap.roots import walk_from_roots
from stanch.probe.heap.threads import count_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Weigh = Callable[[tuple[object, ...]], Any]

_SMALLEST_BYTES = 8192  # Lighter paths stay in their parent's total.
# Light objects can stand for threads, descriptors or native memory: keep the many, and all near the user's code.
_MANY = 8
_SMALLEST_NEAR_BYTES = 300
_NEAR_DEPTH = 5
_MODULES = ("module", "library")
_DEEPEST = 24
_MOST_NODES = 60_000


def capture(
    kept: list[object], weigh: Weigh | None = None
) -> tuple[list[tuple[object, ...]], dict[str, int], dict[str, str]]:
    """Return the nodes, a count of the threads, and the modules' files. `weigh` turns a census into weights, if it can.

    `kept` gains first all that refers to the program's objects, then what the adapters made.
    """
    tracked = gc.get_objects()
    holders: list[object] = [tracked]
    kept.append(holders)
    forest = Forest(Kinds(adapters.inspectors(kept)))
    holders.append(forest)
    forest.seen.update((id(kept), id(tracked)))
    walk_from_roots(forest, tracked)
    _skip_weighed(forest, kept)
    walk_orphans(forest, tracked)
    weights = weigh and weigh(census.of(forest))
    classes = census.reweigh(forest, weights) if weights else {}
    forest.sum_up()
    return _rows(forest, Labeller(forest), classes), count_threads(forest), _module_files(forest)


def _skip_weighed(forest: Forest, kept: list[object]) -> None:
    """What an adapter has found behind another object, as a tensor in a loss's graph, is that object's and no orphan.

    Inside `capture`, the comprehension would put the forest in a cell, which the walk would then find as an orphan.
    """
    forest.seen.update([id(thing) for thing in kept if forest.kinds.of(thing).inspector])


def _module_files(forest: Forest) -> dict[str, str]:
    spaces = {name: forest.objects[numbers[0]] for (root, name), numbers in forest.roots.items() if root in _MODULES}
    files = {name: space.get("__file__") for name, space in spaces.items() if type(space) is dict}
    return {name: file for name, file in files.items() if type(file) is str}


def _rows(forest: Forest, labeller: Labeller, classes: dict[int, str]) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = []
    light_roots = 0
    owners_limits: dict[int, dict[str, int]] = {}
    waiting = [
        (-1, name, root, members, 1.0, 0, root in ("module", "frame")) for (root, name), members in forest.roots.items()
    ]
    for parent, label, root, members, scale, depth, is_users in waiting:
        total, count = forest.weight(members), len(members)
        while type(last := forest.objects[members[-1]]) is Batch:
            count += len(last.members) - 1
            members.pop()
        is_near = is_users and depth <= _NEAR_DEPTH
        least = _SMALLEST_NEAR_BYTES if is_near or count >= _MANY else _SMALLEST_BYTES
        if weight.host_bytes(total) * scale < least and not weight.device_bytes(total):
            light_roots += total if root and root != "garbage" else 0
            continue
        opened = members[:: 1 + len(members) // MOST_OPENED]
        opened_scale = scale * count / len(opened)
        things = [forest.objects[member] for member in opened]
        kind = forest.kinds.of(things[0])
        items, limit, oldest = (0, None, 0) if root == "garbage" else containers.fullness(things, kind, opened_scale)
        if count == 1 and kind.container and not limit and parent in owners_limits:
            limit = owners_limits[parent].get(label) or owners_limits[parent].get(limits.EVERY_ATTRIBUTE)
        if count == 1 and (enforced := limits.enforced(things[0], kind)):
            owners_limits[len(rows)] = enforced
        host_bytes, objects, device_bytes, *native = [round(part * scale) for part in weight.parts(total)]
        detail = kind.describe(things[0]) if device_bytes and kind.describe else ""
        identity = parent, label, kind.name, root, round(count * scale), id(things[0])
        inside = classes.get(id(kind.cls), "")
        rows.append((*identity, host_bytes, objects, items, limit, oldest, device_bytes, detail, *native, inside))
        is_telling = is_near or count > 1 or _has_heavy_child(forest, members[0], root == "library")
        if is_telling and depth < _DEEPEST and len(rows) < _MOST_NODES:
            for (step, _), group in labeller.groups(opened, root).items():
                waiting.append((len(rows) - 1, step, "", group, opened_scale, depth + 1, is_users))
    light_bytes, objects, *_ = weight.parts(light_roots)
    return [*rows, (-1, "small modules and classes", "", "rest", 1, 0, light_bytes, objects, 0, None, 0, 0, "")]


def _has_heavy_child(forest: Forest, number: int, is_root: bool) -> bool:
    if forest.kinds.of(forest.objects[number]).container and not is_root:
        return True  # Its entries count together.
    weights = forest.child_weights(number)
    return max(map(weight.host_bytes, weights), default=0) >= _SMALLEST_BYTES or weight.device_bytes(sum(weights)) > 0
