"""Made-up recordings with all that a page shows: ledgers, traces, peaks, devices and workers."""

import math
from dataclasses import replace
from pathlib import Path

import made_up

from stanch.model.records import Frame, HeapNode, History, PeakLook, Process, Recording, Snapshot, Stack, Stacks
from stanch.recording.reader import read

KEPT_AT = "serve.py:12 remember"
FRAMES = (Frame("json/decoder.py", 353, "raw_decode", "library"), Frame("serve.py", 30, "handle", "user"))


def node(parent, label, size, root="", type_name="dict", members=1, **fields):
    address = sum(label.encode()) * 1000 + parent
    return HeapNode(
        parent, label, type_name, root, members, address, int(size), members, members, None, 0, 0, ""
    )._replace(**fields)


def ledger(seconds, cache_bytes, garbage_bytes=0, free_bytes=5e6, device_bytes=0):
    count, device = max(1, int(cache_bytes / 1e4)), {"device_bytes": int(device_bytes)}
    nodes = (
        node(-1, "serve", 60e6 + cache_bytes, "module", **device),
        node(-1, "glibc's malloc", free_bytes, "free"),
        node(-1, "numpy", 35e6, "library"),
        node(-1, "Pair", garbage_bytes, "garbage", "Pair", 1 + int(garbage_bytes / 1e4)),
        node(0, ".model", 60e6),
        node(0, ".cache", cache_bytes, type_name="list", items=count, kept_at=(KEPT_AT,), **device),
        node(5, "[*]", cache_bytes, type_name="bytes", members=count, **device),
    )
    return Snapshot(seconds, nodes, {}, 0.01, is_ledger=True)


def run(cache=lambda t: 0, garbage=lambda t: 0, free=lambda t: 5e6, device=None, seconds=20.0, count=200):
    meters = {
        "malloc_used_bytes": lambda t: 95e6 + cache(t) + garbage(t),
        "malloc_free_bytes": free,
        "resident_bytes": lambda t: 95e6 + cache(t) + garbage(t) + free(t),
    }
    if device:
        meters |= {"device_live_bytes__cuda": device, "device_reserved_bytes__cuda": lambda t: device(t) + 2e6}
    samples = [
        replace(sample, meters=sample.meters | {"disturbed": 1}) if 0.4 <= sample.seconds / seconds < 0.42 else sample
        for sample in made_up.samples(seconds, count, **meters)
    ]
    times = [seconds * share for share in (0.12, 0.3, 0.56, 0.94)]
    snapshots = tuple(ledger(t, cache(t), garbage(t), free(t), device(t) if device else 0) for t in times)
    stacks = (Stack(FRAMES, 9e5, 90), Stack(FRAMES[1:], 1e5, 10))
    return changed(
        made_up.recording(tuple(samples), snapshots),
        stacks=(Stacks("allocated", 0.4 * seconds, 0.02 * seconds, stacks),),
    )


def changed(recording, **fields):
    return replace(recording, histories=(replace(recording.histories[0], **fields), *recording.histories[1:]))


def leak(seconds=20.0, count=200):
    return run(cache=lambda t: 8e7 * t / seconds, seconds=seconds, count=count)


def backlog():
    recording = leak()
    served = [
        replace(
            s,
            nodes=tuple(
                n._replace(type_name="collections.deque", oldest=1 + rank) if n.label == ".cache" else n
                for n in s.nodes
            ),
        )
        for rank, s in enumerate(recording.histories[0].snapshots)
    ]
    return changed(recording, snapshots=tuple(served))


def killed():
    recording = run(cache=lambda t: 1e9 * max(0.0, t - 19))
    recording = changed(recording, peak_looks=(PeakLook(19.9, 1e9, FRAMES, {"join_all() → wide": 900_000_000}),))
    return replace(recording, run=replace(recording.run, exit_status=-9, out_of_memory=True, limit_bytes=1_050_000_000))


def with_workers(count):
    """The main process is steady, and the last worker leaks."""
    recording, (steady,), (leaking,) = run(), run().histories, leak().histories
    workers = [
        replace(
            leaking if pid == count + 1 else steady, process=Process(pid, "serve.py", False, forked=True, probed=True)
        )
        for pid in range(2, count + 2)
    ]
    return replace(recording, histories=(steady, *workers))


def with_holders(count):
    recording = leak()

    def widened(snapshot):
        nodes = list(snapshot.nodes)
        for group in range(count // 100):
            parent = len(nodes)
            nodes.append(node(2, f".table_{group}", 30e6 * 100 / count, address=10**9 + parent))
            nodes += [node(parent, f".entry_{group}_{n}", 30e6 / count, address=10**10 + parent + n) for n in range(99)]
        return replace(snapshot, nodes=tuple(nodes))

    return changed(recording, snapshots=tuple(map(widened, recording.histories[0].snapshots)))


def check(more_fixes=0):
    """A real recording of `check`, with its last trial, a fix, so many more times."""
    recording = read(Path(__file__).with_name("recordings") / "format-1-check.db")
    trials, last = recording.run.trials, recording.histories[-1]
    copies = [replace(trials[-1], summary=f"fix {number}") for number in range(more_fixes)]
    histories = [
        History(replace(last.process, pid=number + 1, trial=len(trials) + number), last.samples)
        for number in range(more_fixes)
    ]
    return Recording(replace(recording.run, trials=(*trials, *copies)), (*recording.histories, *histories))


VERDICTS = {
    "leak": leak,
    "backlog": backlog,
    "garbage": lambda: run(garbage=lambda t: 2e7 * (t % 3)),
    "bounded": lambda: run(cache=lambda t: 8e7 * (1 - math.exp(-t / 2))),
    "allocator": lambda: run(free=lambda t: 5e6 + 8e6 * t),
    "peak": killed,
    "steady": run,
    "inconclusive": lambda: made_up.recording(made_up.samples(0.5, 5)),
}
