"""Made-up recordings."""

from stanch.model import meters
from stanch.model.records import HeapNode, History, Process, Recording, Run, Sample, Snapshot


def samples(seconds=20.0, count=200, **curves):
    """Each keyword is a meter's name, with `__` for its colon, and a function of the time."""
    curves = {"cpu_seconds": lambda t: t, "resident_bytes": lambda t: 1e8, "malloc_used_bytes": lambda t: 5e7} | curves
    times = [seconds * index / count for index in range(count)]
    named = {name.replace("__", ":"): curve for name, curve in curves.items()}
    return tuple(
        Sample(t, {meters.HEADROOM_BYTES: 1e9} | {name: curve(t) for name, curve in named.items()}) for t in times
    )


def snapshots(times, items_per_second, item_bytes, name="cache", type_name="bytes"):
    def nodes(count):
        total = count * item_bytes
        yield HeapNode(-1, "serve", "dict", "module", 1, 1, total, count + 2, 1, None, 0, 0, "")
        yield HeapNode(0, "." + name, "list", "", 1, 2, total, count + 1, count, None, 0, 0, "")
        yield HeapNode(1, "[*]", type_name, "", count, 3, total, count, 0, None, 0, 0, "")

    return tuple(Snapshot(t, tuple(nodes(int(items_per_second * t))), {}, 0.01) for t in times)


def recording(samples, snapshots=(), program="serve.py"):
    history = History(Process(1, program, True, probed=True), samples, snapshots)
    return Recording(Run(program, f"stanch run {program}", 2_000_000_000, "cgroup", 0), (history,))


def leak(seconds=20.0, count=200, **names):
    grows = {"malloc_used_bytes": lambda t: 5e7 + 1e4 * 100 * t, "resident_bytes": lambda t: 1e8 + 1e4 * 100 * t}
    return recording(
        samples(seconds, count, **grows),
        snapshots([seconds * share for share in (0.1, 0.3, 0.8)], 100, 10_000, **names),
    )
