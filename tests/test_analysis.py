"""Verdicts on made-up recordings."""

import math
import random
from dataclasses import replace

import made_up
import pytest

from stanch.analysis.heap import garbage
from stanch.analysis.verdict import diagnose
from stanch.model.records import HeapNode, Snapshot


def judge(**curves):
    return diagnose(made_up.recording(made_up.samples(**curves)))


def test_a_leak_has_a_rate_a_holder_and_a_forecast():
    diagnosis = diagnose(made_up.leak())
    (finding,) = diagnosis.findings
    assert (diagnosis.verdict, finding.holder, finding.held) == ("leak", "serve.cache[*]", "bytes")
    assert finding.bytes_per_second == pytest.approx(1e6)
    assert diagnosis.seconds_to_limit == pytest.approx(1000)


@pytest.mark.parametrize(
    ("verdict", "curves"),
    [
        ("steady", {}),
        ("steady", {"malloc_used_bytes": lambda t: 1e7 * (t % 3)}),
        ("steady", {"modules": lambda t: 100 * min(t, 5), "malloc_used_bytes": lambda t: 1e8 * min(t, 5)}),
        ("steady", {"position": lambda t: t < 8, "malloc_used_bytes": lambda t: 1e8 * min(t, 8)}),
        ("bounded", {"malloc_used_bytes": lambda t: 1e7 * min(t, 12)}),
        ("inconclusive", {"malloc_used_bytes": lambda t: 1e8 * (1 - math.exp(-t / 10))}),
        ("inconclusive", {"seconds": 0.5}),
        ("allocator", {"resident_bytes": lambda t: 1e7 * t, "malloc_free_bytes": lambda t: 1e7 * t}),
        ("allocator", {"resident_bytes": lambda t: 1e7 * t, "pool_bytes__pyarrow": lambda t: 1e6}),
        (
            "leak",
            {
                "resident_bytes": lambda t: 1e7 * t,
                "malloc_free_bytes": lambda t: 1e7 * t,
                "malloc_used_bytes": lambda t: 1e5 * t,
            },
        ),
        ("leak", {"resident_bytes": lambda t: 1e7 * t, "malloc_free_bytes": lambda t: 1e6}),
        ("leak", {"malloc_used_bytes": lambda t: 1e6 * max(0, t - 15)}),
        ("leak", {"malloc_used_bytes": lambda t: 1e7 * (t // 3)}),
        (
            "leak",
            {"resident_bytes": lambda t: 1e7 * t * (t < 19.8), "malloc_used_bytes": lambda t: 1e7 * t * (t < 19.8)},
        ),
        ("leak", {"count": 3000, "malloc_used_bytes": lambda t: 1e8 * max(0, t - 19.5)}),
        ("steady", {"count": 3000, "malloc_used_bytes": lambda t: 1e8 * (t % 0.5)}),
        # A server that falls idle has not reached a bound.
        ("leak", {"cpu_seconds": lambda t: min(t, 8), "malloc_used_bytes": lambda t: 1e6 * min(t, 8)}),
    ],
)
def test_verdicts(verdict, curves):
    assert judge(**curves).verdict == verdict


def test_threads_that_pile_up_and_then_finish_their_work_are_a_backlog():
    samples = made_up.samples(position=lambda t: 1, threads=lambda t: int(min(8 * t, 50 - 2.5 * t)) + 2)
    for sample in samples[50:]:
        sample.meters.update(exiting=1, joining=1)
    assert diagnose(made_up.recording(samples)).verdict == "backlog"


def test_the_smallest_visible_leak_is_indeed_seen():
    smallest = judge().smallest_visible_bytes_per_second
    assert judge(malloc_used_bytes=lambda t: 5e7 + smallest * t).verdict == "leak"


@pytest.mark.parametrize(
    ("verdict", "words", "curves"),
    [
        (
            "leak",
            "device tensors",
            {"device_live_bytes__0": lambda t: 1e7 * t, "device_reserved_bytes__0": lambda t: 1e9},
        ),
        (
            "allocator",
            "free blocks",
            {"device_live_bytes__0": lambda t: 1e8, "device_reserved_bytes__0": lambda t: 1e8 * (1 + t)},
        ),
        (
            "leak",
            "outside any framework",
            {"device_reserved_bytes__0": lambda t: 1e9, "device_process_bytes__0": lambda t: 2e9 + 1e7 * t},
        ),
        ("inconclusive", "outside any framework", {"device_counter_bytes__0": lambda t: 1e7 * t}),
    ],
)
def test_the_layers_of_device_memory_are_kept_apart(verdict, words, curves):
    diagnosis = judge(**curves)
    (finding,) = diagnosis.findings
    assert (diagnosis.verdict, finding.layer) == (verdict, "device")
    assert words in finding.held


@pytest.mark.parametrize(("share_of_b", "route"), [(lambda rng: rng.randint(0, 9), "b"), (lambda rng: 5, None)])
def test_a_route_is_named_only_if_the_traffic_can_tell_it_from_the_others(share_of_b, route):
    rng, counts = random.Random(0), [0]
    for _ in range(200):
        counts.append(counts[-1] + share_of_b(rng))

    def done(t):
        return counts[round(t * 10)]

    diagnosis = judge(
        steps=lambda t: 50 * t + done(t),
        route_done__a=lambda t: round(50 * t),
        route_done__b=done,
        malloc_used_bytes=lambda t: 2e4 * done(t) + rng.uniform(0, 1e5),
    )
    assert (diagnosis.verdict, diagnosis.findings[0].route) == ("leak", route)


def test_a_worker_without_snapshots_goes_with_those_that_grow_alike():
    (seen,) = made_up.leak().histories
    unseen = replace(seen, process=replace(seen.process, pid=2), snapshots=())
    (finding,) = diagnose(replace(made_up.leak(), histories=(unseen, seen))).findings
    assert (finding.holder, finding.pids) == ("serve.cache[*]", (2, 1))
    assert finding.bytes_per_second == pytest.approx(2e6)
    assert "not seen in 1 of" in finding.notes[0]


def test_what_piles_up_is_unknown_without_a_look_inside():
    assert judge(malloc_used_bytes=lambda t: 1e6 * t).findings[0].held is None


def test_snapshots_show_a_leak_that_the_steps_passing_needs_drown():
    rng = random.Random(0)
    samples = made_up.samples(malloc_used_bytes=lambda t: 5e7 + 3e4 * t + rng.uniform(0, 1e7))
    diagnosis = diagnose(made_up.recording(samples, made_up.snapshots([2, 5, 10, 18], 30, 1000)))
    assert (diagnosis.verdict, diagnosis.findings[0].holder) == ("leak", "serve.cache[*]")


@pytest.mark.parametrize(("limit", "verdict"), [(1024, "leak"), (20_000, "steady")])
def test_descriptors_that_stop_at_their_limit_have_leaked(limit, verdict):
    recording = made_up.recording(made_up.samples(descriptors=lambda t: min(100 * t, 1024)))
    (history,) = recording.histories
    history = replace(history, process=replace(history.process, descriptor_limit=limit))
    assert diagnose(replace(recording, histories=(history,))).verdict == verdict


def test_a_last_snapshot_that_finds_the_data_in_a_librarys_locals_does_not_hide_its_holder():
    *earlier, last = made_up.snapshots([1, 2, 4, 8, 12, 18], 100, 10_000)
    root, cache, entries = last.nodes
    lent = (
        root._replace(label="Metric.forward()", root="library frame", address=11),
        cache._replace(label="saved", address=12),
        entries._replace(address=13),
    )
    drowned = made_up.samples(malloc_used_bytes=lambda t: 5e7 + 4e7 * (t % 7 < 5))
    diagnosis = diagnose(made_up.recording(drowned, (*earlier, replace(last, nodes=lent))))
    assert (diagnosis.verdict, diagnosis.findings[0].holder) == ("leak", "serve.cache[*]")


@pytest.mark.parametrize(("times", "verdict"), [([1, 2, 3], "inconclusive"), ([1, 2, 18], "leak")])
def test_objects_that_rise_again_after_a_collection_are_a_leak_only_if_a_snapshot_saw_them(times, verdict):
    samples = made_up.samples(
        python_blocks=lambda t: 1e6 + 1e4 * (t if t < 4 else t - 4), collected_objects=lambda t: 4e4 * (t >= 4)
    )
    assert diagnose(made_up.recording(samples, made_up.snapshots(times, 0, 0))).verdict == verdict


def test_garbage_that_every_snapshot_met_alike_is_named_by_its_size():
    def heap(seconds, small_bytes):
        cycles = (("Model", 6_000_000), ("Encoder", small_bytes))
        nodes = (HeapNode(-1, name, "dict", "garbage", 1, 1, size, 9, 1, None, 0, 0, "") for name, size in cycles)
        return Snapshot(seconds, tuple(nodes), {}, 0.01)

    assert garbage.find([heap(1, 9000), heap(2, 12_000)]).cycles == "Model"


def test_a_snapshot_after_main_has_returned_does_not_hide_its_locals():
    leak = made_up.leak()
    (history,) = leak.histories
    in_main = [
        replace(s, nodes=(s.nodes[0]._replace(label="main()", root="frame"), *s.nodes[1:])) for s in history.snapshots
    ]
    recording = made_up.recording(history.samples, (*in_main, Snapshot(19.5, (), {}, 0.01)))
    assert diagnose(recording).findings[0].holder.startswith("main()")


def test_growth_over_too_few_undisturbed_samples_is_not_bounded():
    samples = made_up.samples(3, 12, malloc_used_bytes=lambda t: 1e8 * t)
    traced = [replace(s, meters=s.meters | {"disturbed": 1}) if 1.4 < s.seconds < 2.4 else s for s in samples]
    assert diagnose(made_up.recording(tuple(traced))).verdict == "inconclusive"


def blocks(times, root, label, sizes, **fields):
    """Ledgers with one account. Each keyword is a function of the time too."""

    def node(t):
        extra = {name: int(read(t)) for name, read in fields.items()}
        size = int(sizes(t))
        return HeapNode(-1, label, label, root, size // 100, 0, size, size // 100, 0, None, 0, 0, "", size, **extra)

    return tuple(Snapshot(t, (node(t),), {}, 0.01, is_ledger=True) for t in times)


@pytest.mark.parametrize(
    ("verdict", "holder", "root", "fields"),
    [
        ("leak", "native code", "lost", {}),
        ("leak", "native code → globals of libx.so", "globals", {}),
        ("leak", "native code → globals of libx.so", "globals", {"released_bytes": lambda t: 2e6}),
        ("backlog", "native code → globals of libx.so", "globals", {"released_bytes": lambda t: 3e5 * t}),
        ("bounded", "native code → globals of libx.so", "globals", {"untouched_bytes": lambda t: 1e8 - 1e6 * t}),
        ("leak", None, "free", {}),
    ],
    ids=["lost", "a library's", "beside a step's needs", "a queue", "reserved", "unexplained"],
)
def test_the_account_decides_the_kind(verdict, holder, root, fields):
    ledgers = blocks([2, 4, 8, 16], root, "libx.so", lambda t: 1e6 * t, **fields)
    diagnosis = diagnose(made_up.recording(made_up.samples(malloc_used_bytes=lambda t: 1e6 * t), ledgers))
    (finding,) = diagnosis.findings
    assert (diagnosis.verdict, finding.holder) == (verdict, holder)
    assert finding.bytes_per_second == pytest.approx(1e6)
    assert finding.rule


def test_growth_all_through_an_earlier_phase_is_not_steady():
    grows = {name: lambda t: 1e7 * min(t, 14) for name in ("malloc_used_bytes", "resident_bytes")}
    samples = made_up.samples(position=lambda t: t < 14, **grows)
    diagnosis = diagnose(made_up.recording(samples, made_up.snapshots([2, 5, 12], 1000, 10_000)))
    assert (diagnosis.verdict, diagnosis.findings[0].holder) == ("inconclusive", "serve.cache[*]")


def test_resident_memory_carries_the_verdict_when_the_probe_hardly_answers():
    samples = made_up.samples(resident_bytes=lambda t: 1e8 + 3e6 * t)
    for sample in samples[5:]:
        del sample.meters["malloc_used_bytes"]
    assert diagnose(made_up.recording(samples)).verdict == "leak"


def test_an_arena_that_grows_in_a_few_stairs_is_no_leak():
    def size(t):
        return 1e6 * (1 + (t > 3) + 20 * (t > 8) + 60 * (t > 14))

    ledgers = blocks([2, 4, 9, 16], "globals", "libx.so", size)
    assert diagnose(made_up.recording(made_up.samples(malloc_used_bytes=size), ledgers)).verdict == "bounded"


def test_accounts_add_up_and_hold_no_byte_twice():
    accounts = diagnose(made_up.leak()).accounts
    assert [(a.holder, a.bytes, a.bytes_gained) for a in accounts] == [("serve.cache", 16_000_000, 14_000_000)]
