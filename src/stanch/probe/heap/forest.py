"""Give every object one parent: the object through which a breadth-first walk from the roots reaches it first."""

from __future__ import annotations

from array import array
from itertools import compress
from operator import ne

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from stanch.probe.heap.kinds import Kinds


class Forest:
    """Objects are numbered in the order found, so the children of each are a range of numbers."""

    def __init__(self, kinds: Kinds) -> None:
        self.kinds = kinds
        self.objects: list[object] = []
        self.seen: set[int] = set()
        self.roots: dict[tuple[str, str], list[int]] = {}
        """The numbers of the objects in each root, by the root's kind and name."""
        self.weights: list[int] = []
        self._starts = array("L")
        self._ends = array("L")
        self._ways: dict[int, tuple[Callable[[Any], int], int, Callable[[Any], list[object]] | None]] = {}

    def add_root(self, kind: str, name: str, thing: object) -> None:
        self.roots.setdefault((kind, name), []).append(len(self.objects))
        self.seen.add(id(thing))
        self.objects.append(thing)

    def children(self, number: int) -> range:
        return range(self._starts[number], self._ends[number])

    def grow(self, levels: int = -1) -> None:
        # The hot loop: it runs once for each object and each reference in the heap.
        objects, seen, ways, weights, ends = self.objects, self.seen, self._ways, self.weights, self._ends
        first, count = len(ends), len(objects)
        if first == count:
            return
        self._starts.append(count)
        while len(ends) < count and levels:
            levels -= 1
            for thing in objects[len(ends) :]:
                try:
                    size, base, references = ways[id(type(thing))]
                except KeyError:
                    kind = self.kinds.of(thing)
                    size, base, references = ways[id(kind.cls)] = kind.size, kind.base_weight, kind.references
                try:
                    weight = base + size(thing)
                    if references:
                        for target in references(thing):
                            if id(target) not in seen:
                                seen.add(id(target))
                                objects.append(target)
                                count += 1
                except Exception:
                    weight = base  # An object that is half built, or a library unlike its adapter.
                weights.append(weight)
                ends.append(count)
        self._starts += ends[first:-1]

    def sum_up(self) -> None:
        """Add to each object's weight that of everything below it."""
        weights, starts, ends = self.weights, self._starts, self._ends
        for number in compress(reversed(range(len(weights))), map(ne, reversed(starts), reversed(ends))):
            weights[number] = sum(weights[starts[number] : ends[number]], weights[number])
