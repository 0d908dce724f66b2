"""Give every object one parent: the object through which a breadth-first walk from the roots reaches it first."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from stanch.probe.heap.kinds import Kinds


class Forest:
    """Objects are numbered in the order found, so the children of each are a range of numbers."""

    def __init__(self, kinds: Kinds) -> None:
        self.kinds = kinds
        self.objects: list[object] = []
        self.seen: set[int] = set()
        self.roots: dict[tuple[str, str], list[int]] = {}
        """The numbers of the objects in each root, by the root's kind and name."""
        self._starts: list[int] = []
        self._ends: list[int] = []
        self.total_bytes: list[int] = []
        self.total_objects: list[int] = []

    def add_root(self, kind: str, name: str, thing: object) -> None:
        self.roots.setdefault((kind, name), []).append(len(self.objects))
        self.seen.add(id(thing))
        self.objects.append(thing)

    def children(self, number: int) -> range:
        return range(self._starts[number], self._ends[number])

    def grow(self, levels: int | None = None) -> None:
        while len(self._starts) < len(self.objects) and levels != 0:
            self._grow_level()
            levels = levels and levels - 1

    def _grow_level(self) -> None:
        # The hot loop: it runs once for each object and each reference in the heap.
        objects, seen, known, kind_of = self.objects, self.seen, self.kinds.get, self.kinds.of
        found, see = objects.append, seen.add
        start, end, sized = self._starts.append, self._ends.append, self.total_bytes.append
        for thing in objects[len(self._starts) :]:
            kind = known(id(type(thing))) or kind_of(thing)
            start(len(objects))
            try:
                size = kind.size(thing) + kind.header_bytes
                references = kind.references(thing)
            except Exception:
                size, references = 0, []  # An object that is half built, or a library unlike its adapter.
            for target in references:
                address = id(target)
                if address not in seen:
                    see(address)
                    found(target)
            end(len(objects))
            sized(size)

    def sum_up(self) -> None:
        """Add to each object's figures those of everything below it."""
        total_bytes, starts, ends = self.total_bytes, self._starts, self._ends
        total_objects = self.total_objects = [1] * len(total_bytes)
        for number in reversed(range(len(total_bytes))):
            start, end = starts[number], ends[number]
            if start != end:
                total_bytes[number] += sum(total_bytes[start:end])
                total_objects[number] += sum(total_objects[start:end])
