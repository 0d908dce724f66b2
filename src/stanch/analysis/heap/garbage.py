"""Measure what waits for the cycle collector."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from stanch.model.records import Snapshot

HOLDER = "reference cycles that wait for a collection"

_MOST_CYCLES = 2
_TELLING_SHARE = 0.1
_TELLING_SWING_BYTES = 32_000  # With less, every snapshot met the same tooth, and what differs is beside the point.


@dataclass(frozen=True)
class Garbage:
    peak_bytes: float
    swing_bytes: float
    """Between the snapshots with the most and the least. Garbage left over from start-up has none."""
    bytes_per_second: float
    objects_per_second: float
    cycles: str


def find(snapshots: Sequence[Snapshot]) -> Garbage | None:
    if not snapshots:
        return None
    roots = [[node for node in snapshot.nodes if node.root == "garbage"] for snapshot in snapshots]
    sizes = [sum(node.total_bytes for node in nodes) for nodes in roots]
    objects = [sum(node.total_objects for node in nodes) for nodes in roots]
    if not any(sizes):
        return None
    peak, trough = sizes.index(max(sizes)), sizes.index(min(sizes))
    cycles: Counter[str] = Counter()
    for node in roots[peak]:
        cycles[node.label] += node.total_bytes
    for node in roots[trough] if sizes[peak] - sizes[trough] >= _TELLING_SWING_BYTES else ():
        cycles[node.label] -= node.total_bytes
    ranked = cycles.most_common(_MOST_CYCLES)
    names = [name for name, size in ranked if size >= _TELLING_SHARE * ranked[0][1]]
    seconds = snapshots[-1].seconds - snapshots[trough].seconds
    return Garbage(
        peak_bytes=sizes[peak],
        swing_bytes=sizes[peak] - sizes[trough],
        bytes_per_second=(sizes[-1] - sizes[trough]) / seconds if seconds else 0.0,
        objects_per_second=(objects[-1] - objects[trough]) / seconds if seconds else 0.0,
        cycles="; ".join(names),
    )
