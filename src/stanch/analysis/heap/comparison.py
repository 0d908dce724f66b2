"""The paths of the last snapshot, and what each held in the earlier ones."""

from collections.abc import Sequence
from itertools import pairwise

from stanch.model.records import HeapNode, Snapshot

_CROWD = 8
_LEAST_LOAN_BYTES = 100_000


class Comparison:
    """A path is an index into `nodes`. A series has a value for each snapshot."""

    def __init__(self, snapshots: Sequence[Snapshot]) -> None:
        self.nodes = snapshots[-1].nodes
        self.times = [snapshot.seconds for snapshot in snapshots]
        self.gaps_with_imports = {gap for gap, (a, b) in enumerate(pairwise(snapshots)) if b.modules > a.modules}
        self.children: list[list[int]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            if node.parent >= 0:
                self.children[node.parent].append(index)
        self._pasts: list[Sequence[HeapNode | None]] = [
            *(_counterparts(self.nodes, snapshot.nodes) for snapshot in snapshots[:-1]),
            self.nodes,
        ]
        self._totals = [self._sum_bytes(past) for past in self._pasts]

    def bytes(self, index: int) -> list[int]:
        return [totals[index] for totals in self._totals]

    def series(self, index: int, field: str) -> list[int]:
        return [getattr(past[index], field, 0) for past in self._pasts]

    def kept_at(self, index: int) -> tuple[str, ...]:
        return next((node.kept_at for past in reversed(self._pasts) if (node := past[index]) and node.kept_at), ())

    def gain(self, index: int, first: int, last: int) -> int:
        return self._totals[last][index] - self._totals[first][index]

    def pace(self, index: int, first: int, last: int) -> float:
        return self.gain(index, first, last) / (self.times[last] - self.times[first] or 1.0)

    def _sum_bytes(self, past: Sequence[HeapNode | None]) -> list[int]:
        """A path that did not exist yet may lead to objects that did."""
        totals = [node.total_bytes if node else 0 for node in past]
        for index in reversed(range(len(past))):
            parent = self.nodes[index].parent
            if parent >= 0 and past[parent] is None:
                totals[parent] += totals[index]
        return totals


def without_loans(snapshots: list[Snapshot]) -> list[Snapshot]:
    """Leave out those that caught a library's call with the user's data taken out of its place for a moment."""
    users, calls = (
        [sum(node.total_bytes for node in snapshot.nodes if node.root in roots) for snapshot in snapshots]
        for roots in (("module", "frame"), ("library frame",))
    )
    return [
        snapshot
        for index, snapshot in enumerate(snapshots)
        if not (index and _LEAST_LOAN_BYTES <= users[index - 1] - users[index] <= calls[index] - min(calls))
    ]


def _counterparts(new: Sequence[HeapNode], old: Sequence[HeapNode]) -> list[HeapNode | None]:
    """Match by path, and by address where that fails: the path to an object can change, as can the list it is in."""
    by_address = {(n.address, n.type_name): index for index, n in enumerate(old) if not n.root}
    by_path = {(n.parent, n.root, n.label, n.type_name): index for index, n in enumerate(old)}
    by_first_entry = {
        node.parent: old[index].parent
        for node in new
        if node.members >= _CROWD
        and node.label == "[*]"
        and (index := by_address.get((node.address, node.type_name))) is not None
        and old[index].members >= _CROWD
        and new[node.parent].members == old[old[index].parent].members == 1
        and new[node.parent].type_name == old[old[index].parent].type_name
    }
    found: list[int | None] = []
    for node in new:
        parent = -1 if node.parent < 0 else found[node.parent]
        index = None if parent is None else by_path.get((parent, node.root, node.label, node.type_name))
        if index is None and node.members == 1 and not node.root:
            index = by_address.get((node.address, node.type_name))
            index = index if index is not None and old[index].members == 1 else None
        found.append(by_first_entry.get(len(found), index))
    return [None if index is None else old[index] for index in found]
