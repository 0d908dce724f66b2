"""The holders of a process's memory, and its traced stacks, each as one tree."""

from collections import Counter
from collections.abc import Sequence

from stanch.analysis.heap.comparison import Comparison
from stanch.analysis.heap.expressions import NATIVE_CODE, express
from stanch.analysis.heap.holders import is_stanchs
from stanch.model.charts import Branch, Measure, Tree
from stanch.model.records import Frame, HeapNode, Root, Snapshot, Stacks

_GROUPS: dict[Root, str] = {
    "module": "your code",
    "frame": "your code",
    "library": "libraries",
    "library frame": "libraries",
    "rest": "libraries",
    "native": NATIVE_CODE,
    "globals": NATIVE_CODE,
    "threads": NATIVE_CODE,
    "type": "objects, by type",
    "allocator": "other allocators",
    "free": "free, but kept",
    "shared": "shared memory",
}
_FIELDS = {"total_bytes": ("size", "growth"), "device_bytes": ("size on devices", "growth on devices")}
_TRACES = {
    "allocated": "allocated and kept",
    "device": "allocated on a device",
    "threads": "threads started",
    "descriptors": "descriptors opened",
    "running": "seen running as memory rose",
}


def of_holders(snapshots: Sequence[Snapshot], is_trial: bool) -> Tree | None:
    """The last snapshot's paths, under their kinds of root. Growth is counted from the first snapshot."""
    if not snapshots or not snapshots[-1].nodes:
        return None
    ends = [*snapshots[:-1][:1], snapshots[-1]]
    heap = Comparison(ends)
    branches, groups, places = [Branch(-1, "all")], dict[str, int](), dict[int, int]()
    for index, node in enumerate(heap.nodes):
        if node.root and not is_stanchs(node):
            group = _group(node)
            if group not in groups:
                groups[group] = len(branches)
                branches.append(Branch(0, group))
            parent, label = groups[group], _root_label(node, is_trial)
        elif node.parent in places:
            parent, label = places[node.parent], node.label or f" → <{node.type_name}>"
        else:
            continue
        places[index] = len(branches)
        branches.append(Branch(parent, label, _detail(node), heap.kept_at(index)))

    measures = []
    for field, (size_name, growth_name) in _FIELDS.items():
        series: list[Sequence[int]] = [()] * len(branches)
        for index, place in places.items():
            series[place] = heap.bytes(index) if field == "total_bytes" else heap.series(index, field)
        sums = [_by_group(snapshot, field) for snapshot in ends]
        series[0] = [sum(by_group.values()) for by_group in sums]
        for group, place in groups.items():
            series[place] = [by_group[group] for by_group in sums]
        if series[0][-1]:
            measures.append(Measure(size_name, tuple(sizes[-1] for sizes in series)))
        if series[0][-1] and len(ends) > 1:
            measures.append(Measure(growth_name, tuple(sizes[-1] - sizes[0] for sizes in series), is_gain=True))
    return Tree("holders", tuple(branches), tuple(measures)) if measures else None


def _group(root: HeapNode) -> str:
    return _GROUPS.get(root.root, root.root)


def _by_group(snapshot: Snapshot, field: str) -> Counter[str]:
    sums: Counter[str] = Counter()
    for node in snapshot.nodes:
        if node.root and not is_stanchs(node):
            sums[_group(node)] += getattr(node, field)
    return sums


def _root_label(root: HeapNode, is_trial: bool) -> str:
    return express([root], (), is_trial) if root.root in ("native", "globals") else root.label or root.type_name


def _detail(node: HeapNode) -> str:
    count = f"{node.members:,} × " if node.members > 1 else ""
    parts = [count + (node.type_name or "block") if node.type_name or count else "", node.detail, node.classes]
    return ", ".join(filter(None, parts))


def of_stacks(traces: Sequence[Stacks]) -> Tree | None:
    """Callers above what they call, with one measure for each trace: the allocations first, and the newest first."""
    kinds = list(_TRACES)
    traces = sorted((trace for trace in traces if trace.stacks), key=lambda t: (kinds.index(t.kind), -t.seconds))
    traces = [trace for rank, trace in enumerate(traces) if trace.kind != "running" or not rank]  # A last resort.
    branches, places = [Branch(-1, "all")], dict[tuple[int, Frame], int]()
    amounts: list[Counter[int]] = [Counter() for _ in traces]
    for trace, sums in zip(traces, amounts, strict=True):
        for stack in trace.stacks:
            path = [0]
            for frame in (frame for frame in reversed(stack.frames) if frame.owner != "interpreter"):
                if (path[-1], frame) not in places:
                    places[path[-1], frame] = len(branches)
                    where = f"{frame.file}:{frame.line}" if frame.line else frame.file
                    branches.append(Branch(path[-1], f"{frame.function} ({where})", frame.owner))
                path.append(places[path[-1], frame])
            sums.update(dict.fromkeys(path, round(stack.amount)))
    measures = tuple(
        Measure(
            f"{_TRACES[trace.kind]}, at {trace.seconds:,.0f} s",
            tuple(sums[place] for place in range(len(branches))),
            is_bytes=trace.kind in ("allocated", "device"),
        )
        for trace, sums in zip(traces, amounts, strict=True)
    )
    return Tree("stacks", tuple(branches), measures) if measures else None
