"""One large rise: on made-up curves, and in programs that die of it."""

import sys
from dataclasses import replace

import made_up
import pytest

from stanch.analysis.verdict import diagnose
from stanch.model.records import Frame, PeakLook


def judge(resident, exit_status=0, **curves):
    recording = made_up.recording(made_up.samples(resident_bytes=resident, malloc_used_bytes=resident, **curves))
    top = max(recording.histories[0].samples, key=lambda sample: sample.meters["resident_bytes"])
    look = PeakLook(top.seconds, resident(top.seconds), (Frame("job.py", 7, "join", "user"),), {"join() → wide": 10**8})
    history = replace(recording.histories[0], peak_looks=(look,))
    return diagnose(replace(recording, run=replace(recording.run, exit_status=exit_status), histories=(history,)))


@pytest.mark.parametrize(
    ("verdict", "exit_status", "resident"),
    [
        ("peak", -9, lambda t: 1e8 + 1e9 * max(0, t - 19)),
        ("peak", None, lambda t: 1e8 + 1e9 * max(0, t - 19)),
        ("peak", -9, lambda t: 1e8 + 1e5 * t + 1e9 * max(0, t - 19)),
        ("peak", 0, lambda t: 1e8 + 1e9 * (10 < t < 11)),
        ("peak", 0, lambda t: 1e8 + 1e8 * t * (t < 15)),
        ("leak", -9, lambda t: 1e8 + 1e8 * t),
        ("leak", 0, lambda t: 1e8 + 1e6 * t + 1e9 * (10 < t < 11)),
        ("steady", 0, lambda t: 1e8 + 1e9 * (t % 4 > 3.5)),
        ("steady", 0, lambda t: 1e8 + 1e9 * (1 < t < 2)),
    ],
    ids=[
        "killed",
        "with stanch",
        "beside a trickle",
        "a spike",
        "gathered",
        "a fatal leak",
        "a leak",
        "usual",
        "start-up",
    ],
)
def test_verdicts(verdict, exit_status, resident):
    diagnosis = judge(resident, exit_status)
    assert diagnosis.verdict == verdict
    assert diagnosis.peak.bytes == pytest.approx(max(resident(t / 10) for t in range(200)))
    assert (diagnosis.peak.site, diagnosis.peak.holders[0].holder) == (("job.py:7 join",), "join() → wide")
    assert verdict == "leak" or diagnosis.seconds_to_limit is None


def test_a_leak_that_began_late_in_a_long_run_is_no_peak():
    def grows(t):
        return 1e8 + 1e5 * max(0, t - 80_000)

    recording = made_up.recording(made_up.samples(86_400, 2000, resident_bytes=grows, malloc_used_bytes=grows))
    assert diagnose(replace(recording, run=replace(recording.run, exit_status=-9))).verdict == "leak"


@pytest.mark.parametrize(("verdict", "place"), [("peak", lambda t: t // 4), ("leak", lambda t: int(t * 10) % 3)])
def test_a_slow_rise_is_one_step_if_the_program_no_longer_loops(verdict, place):
    diagnosis = judge(
        lambda t: 1e8 + 1e8 * max(0, t - 8), -9, place=lambda t: int(t * 10) % 2 - 5 if t < 8 else place(t)
    )
    assert diagnosis.verdict == verdict


def test_the_kernels_record_counts_only_if_it_was_set_while_stanch_watched():
    assert judge(lambda t: 1e8, peak_bytes=lambda t: 5e8).peak.bytes == 1e8
    assert judge(lambda t: 1e8, peak_bytes=lambda t: 1e8 + 4e8 * (t > 5)).peak.bytes == 5e8


ENDINGS = {
    "killed": "os.kill(os.getpid(), 9)",
    "killed with stanch": "os.killpg(0, 9)",
    "MemoryError": "resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30)); bytearray(9 << 30)",
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs signals and limits")
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_variable_of_a_fatal_step_is_named(lab, ending):
    source = f"""
        import os, resource, time
        def join_all():
            wide = [b"x" * 1_000_000 for _ in range(130)]
            narrow = b"y" * 50_000_000
            time.sleep(1.5)
            {ENDINGS[ending]}
        for _ in range(900):
            time.sleep(0.01)
        join_all()
    """
    result = lab.run(source.replace('b"x" * 1_000_000', 'b"x" * (1_000_000 + _)'))
    result = result if result.diagnosis else lab.report()
    peak = result.diagnosis["peak"]
    assert (result.verdict, result.finding["holder"]) == ("peak", "join_all() → wide")
    assert peak["holders"][0]["bytes"] == pytest.approx(130e6, rel=0.1)
    assert peak["bytes"] == pytest.approx(200e6, rel=0.1)
    assert "join_all" in peak["site"][-1]
