"""Cut a snapshot's tree into the few accounts that say where the memory is. No byte is in two."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from stanch.analysis.heap import garbage
from stanch.analysis.heap.comparison import Comparison
from stanch.analysis.heap.expressions import express, path_to
from stanch.analysis.heap.holders import is_stanchs
from stanch.model.diagnosis import Account, Layer
from stanch.model.records import HeapNode, Snapshot

REST = "all smaller accounts"

_LEAST_SHARE = 0.005  # Of the whole, for an account of its own. So there are at most 200.
_PART_SHARE = 0.2  # An object is split only if one part has this much of it: a model is not its hundred layers.
_NAMES = {
    "garbage": garbage.HOLDER,
    "lost": "lost {}",
    "free": "free in {}",
    "threads": "threads' stacks and data",
    "type": "{} objects",
}


def of(snapshots: Sequence[Snapshot], is_trial: bool = False) -> tuple[Account, ...]:
    """Of the last snapshot, largest first, and then the rest."""
    if not snapshots:
        return ()
    series = [
        (name, layer, sizes)
        for field in ("total_bytes", "device_bytes")
        for (name, layer), sizes in over_time([snapshots[0], snapshots[-1]], field, is_trial).items()
    ]
    found = [
        Account(name, layer, last, last - first if len(snapshots) > 1 else None)
        for name, layer, (first, last) in series
    ]
    return tuple(
        sorted((a for a in found if a.bytes > 0), key=lambda account: (account.holder == REST, -account.bytes))
    )


def over_time(snapshots: Sequence[Snapshot], field: str, is_trial: bool) -> dict[tuple[str, Layer], list[int]]:
    """Return each account of the last snapshot, with its size in every one."""
    heap, size = Comparison(snapshots), attrgetter(field)
    wholes = [sum(size(node) for node in s.nodes if node.root and not is_stanchs(node)) for s in snapshots]
    sizes: dict[tuple[str, Layer], Counter[int]] = {}
    least = max(1.0, _LEAST_SHARE * wholes[-1])
    for root in (i for i, n in enumerate(heap.nodes) if n.root not in ("", "garbage", "rest") and not is_stanchs(n)):
        for index, parts in _split(heap, root, size, least):
            node = heap.nodes[index]
            name = (
                _NAMES[node.root].format(node.label)
                if node.root in _NAMES
                else express(path_to(heap.nodes, index), (), is_trial)
            )
            is_native = 2 * node.native_bytes > node.total_bytes
            layer: Layer = "device" if field == "device_bytes" else "native" if is_native else "python"
            series = sizes.setdefault((name, layer), Counter())
            series.update(dict(enumerate(heap.series(index, field))))
            for part in parts:
                series.subtract(dict(enumerate(heap.series(part, field))))
    rest_layer: Layer = "device" if field == "device_bytes" else "python"
    found = {key: [series[i] for i in range(len(snapshots))] for key, series in sizes.items()}
    found[garbage.HOLDER, rest_layer] = [sum(size(n) for n in s.nodes if n.root == "garbage") for s in snapshots]
    found = {key: series for key, series in found.items() if series[-1] >= least}
    found[REST, rest_layer] = [whole - sum(series[i] for series in found.values()) for i, whole in enumerate(wholes)]
    return found


def _split(
    heap: Comparison, index: int, size: Callable[[HeapNode], int], least: float
) -> Iterator[tuple[int, list[int]]]:
    """Yield each account below a node, with the parts that have accounts of their own."""
    node = heap.nodes[index]
    if size(node) < least:
        return
    named = [child for child in heap.children[index] if heap.nodes[child].label not in ("", "[*]")]
    parts = [child for child in named if size(heap.nodes[child]) >= least]
    if not node.root and not any(size(heap.nodes[part]) >= _PART_SHARE * size(node) for part in parts):
        parts = []
    yield index, parts
    for part in parts:
        yield from _split(heap, part, size, least)
