"""Give every object one parent: the object through which a breadth-first walk from the roots reaches it first."""

from __future__ import annotations

from array import array
from itertools import compress
from operator import eq, ne
from sys import getrefcount

from stanch.probe.heap import batches
from stanch.probe.heap.batches import Batch, Batches
from stanch.probe.heap.weight import ONE_OBJECT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from stanch.probe.heap.kinds import Kinds

    Way = tuple[Callable[[Any], int] | None, int, Callable[[Any], list[object]] | None]


class Forest:
    """Objects are numbered in the order found, so the children of each are a range of numbers."""

    def __init__(self, kinds: Kinds) -> None:
        self.kinds = kinds
        self.objects: list[object] = []
        self.seen: set[int] = set()
        """The addresses of the objects that are not to be added when they are met."""
        self.batches = Batches(kinds, self.seen)
        self.roots: dict[tuple[str, str], list[int]] = {}
        """The numbers of the objects in each root, by the root's kind and name."""
        self.weights: list[int] = []
        self._batch_numbers: dict[int, int] = {}
        self._starts = array("L")
        self._ends = array("L")
        self._ways: dict[int, Way] = {id(Batch): (Batch.weight, 0, Batch.references)}

    def add_root(self, kind: str, name: str, thing: object) -> None:
        self.roots.setdefault((kind, name), []).append(len(self.objects))
        self.seen.add(id(thing))
        self.objects.append(thing)

    def number_of(self, batch: Batch) -> int:
        return self._batch_numbers[id(batch)]

    def children(self, number: int) -> range:
        return range(self._starts[number], self._ends[number])

    def grow(self, levels: int = -1) -> None:
        # The hot loop: it runs once for each object and each reference outside the batches.
        objects, seen, ways, weights, ends = self.objects, self.seen, self._ways, self.weights, self._ends
        first, count, least_batch = len(ends), len(objects), batches.LEAST
        if first == count:
            return
        self._starts.append(count)
        while len(ends) < count and levels:
            levels -= 1
            for thing in objects[len(ends) :]:
                try:
                    size, weight, references = ways[id(type(thing))]
                except KeyError:
                    kind = self.kinds.of(thing)
                    size, weight, references = ways[id(kind.cls)] = kind.size, kind.fixed_bytes, kind.references
                try:
                    if size:
                        weight += size(thing)
                    if references:
                        targets = references(thing)
                        if len(targets) >= least_batch:
                            found = self.batches.gather(targets, type(thing) is not Batch)
                            self._note_batches(found)
                            objects += found
                        for target in targets:
                            if id(target) not in seen:
                                seen.add(id(target))
                                objects.append(target)
                        count = len(objects)
                except Exception:
                    count = len(objects)  # An object that is half built, or a library unlike its adapter.
                weights.append(weight)
                ends.append(count)
        self._starts += ends[first:-1]

    def _note_batches(self, found: list[object]) -> None:
        numbered = enumerate(found, len(self.objects))
        self._batch_numbers.update([(id(thing), number) for number, thing in numbered if type(thing) is Batch])

    def unreached(self, tracked: list[object]) -> list[object]:
        """Those that were reached are the ones whose reference count rises when the forest's lists are copied."""
        before = list(map(getrefcount, tracked))
        copies = [self.objects[:], *[many.members[:] for many in self.batches if many.kind.has_gc]]
        is_unmoved = list(map(eq, before, map(getrefcount, tracked)))
        del copies
        return [thing for thing in compress(tracked, is_unmoved) if id(thing) not in self.seen]

    def sum_up(self) -> None:
        """Add to each object's weight that of everything below it."""
        weights, starts, ends = self.weights, self._starts, self._ends
        for number in compress(reversed(range(len(weights))), map(ne, reversed(starts), reversed(ends))):
            start, end = starts[number], ends[number]
            weights[number] = sum(weights[start:end], weights[number]) + (end - start) * ONE_OBJECT

    def weight(self, numbers: list[int]) -> int:
        """An object is only counted by its parent, so that a leaf's weight is a small integer."""
        return sum(map(self.weights.__getitem__, numbers)) + len(numbers) * ONE_OBJECT

    def child_weights(self, number: int) -> list[int]:
        return self.weights[self._starts[number] : self._ends[number]]
