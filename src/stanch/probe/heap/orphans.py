"""Sort what no root reaches into what native code holds and what is garbage."""

from __future__ import annotations

import gc
import sys
from types import FunctionType

from stanch.probe.heap import kinds
from stanch.probe.heap.names import vocabulary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stanch.probe.heap.forest import Forest

_NAMES_PER_CYCLE = 4
_PLUMBING = frozenset(
    {"dict", "list", "tuple", "set", "cell", "method", "getset_descriptor", "builtin_function_or_method"}
    | {"collections.OrderedDict", "collections.defaultdict", "functools.partial", "weakref.ReferenceType"}
)


def walk_orphans(forest: Forest, tracked: list[object]) -> None:
    """`tracked` must hold the probe's only reference to each object that the forest has not seen."""
    tracked.append([])  # A yardstick, to which only `tracked` refers.
    orphans = forest.unreached(tracked)
    outside = dict(zip(map(id, orphans), map(sys.getrefcount, orphans), strict=True))
    yardstick = outside[id(orphans[-1])]
    for address in map(id, gc.get_referents(*orphans)):
        if address in outside:
            outside[address] -= 1
    for thing in orphans:
        if outside[id(thing)] > yardstick:
            forest.add_root("native", forest.kinds.of(thing).name, thing)
    forest.grow()
    _walk_garbage(forest, {id(thing): thing for thing in orphans[:-1] if id(thing) not in forest.seen})


def _walk_garbage(forest: Forest, garbage: dict[int, object]) -> None:
    """Make a root of each cycle that no other garbage refers to (Kosaraju's algorithm)."""
    edges = {
        address: [target for target in map(id, gc.get_referents(thing)) if target in garbage]
        for address, thing in garbage.items()
    }
    referrers: dict[int, list[int]] = {address: [] for address in garbage}
    for address, targets in edges.items():
        for target in targets:
            referrers[target].append(address)
    for address in reversed(_finishing_order(edges)):
        if address not in forest.seen:
            cycle = [garbage[member] for member in _reachable(address, referrers)]
            forest.add_root("garbage", _name_cycle(forest, cycle), garbage[address])
            forest.grow()


def _finishing_order(edges: dict[int, list[int]]) -> list[int]:
    order: list[int] = []
    visited: set[int] = set()
    path = [(0, iter(edges))]
    while path:
        address, targets = path[-1]
        for target in targets:
            if target not in visited:
                visited.add(target)
                path.append((target, iter(edges[target])))
                break
        else:
            path.pop()
            order.append(address)
    return order[:-1]


def _reachable(start: int, edges: dict[int, list[int]]) -> list[int]:
    found, visited = [start], {start}
    for address in found:
        fresh = set(edges[address]) - visited
        visited |= fresh
        found += fresh
    return found


def _name_cycle(forest: Forest, cycle: list[object]) -> str:
    """Name the most telling members: those that many others refer to come before what hangs on them."""
    weights: dict[str, int] = {}
    for member in cycle:
        name = _name_member(forest, member)
        weights[name] = max(weights.get(name, 0), sys.getrefcount(member))
    telling = [name for name in weights if name not in _PLUMBING] or list(weights)
    telling.sort(key=lambda name: (name.endswith("()"), -weights[name], name))
    return " ⇄ ".join(telling[:_NAMES_PER_CYCLE])


def _name_member(forest: Forest, member: object) -> str:
    if type(member) is FunctionType:
        return vocabulary.code_name(member.__code__, member.__qualname__).replace(".<locals>", "") + "()"
    if kinds.is_class(member):
        return "class " + kinds.class_name(member)  # type: ignore[arg-type]
    return forest.kinds.of(member).name
