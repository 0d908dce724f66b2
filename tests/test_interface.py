"""The functions that users call."""

import asyncio
import itertools
import threading
import time

import numpy
import pytest

import stanch


def test_check_takes_a_closure_and_a_generator():
    seen = {}

    def step(text):
        time.sleep(0.0005)
        seen[text] = len(text)

    diagnosis = stanch.check(step, stanch.inputs.texts(words=50), max_seconds=10)
    assert (diagnosis.verdict, diagnosis.trigger, diagnosis.findings[0].holder) == (
        "leak",
        "new-values",
        "step → seen[*]",
    )
    assert diagnosis.remedies[0].cured
    assert "LEAK" in str(diagnosis)
    assert seen == {}


def test_assert_no_leak_catches_100_bytes_per_step():
    kept = []
    with pytest.raises(AssertionError, match=r"(?s)LEAK.*step → kept"):
        stanch.assert_no_leak(lambda n: (time.sleep(0.001), kept.append(bytes(67))), itertools.count())


def test_assert_no_leak_passes_a_steady_async_step():
    async def step(n):
        await asyncio.sleep(0.001)

    assert stanch.assert_no_leak(step).verdict == "steady"


def test_assert_no_leak_fails_when_it_cannot_tell():
    with pytest.raises(AssertionError, match="INCONCLUSIVE"):
        stanch.assert_no_leak(lambda n: time.sleep(0.4), max_seconds=1)


def test_a_step_that_always_raises_raises_here():
    with pytest.raises(ZeroDivisionError):
        stanch.check(lambda n: 1 / 0)


def test_a_step_that_cannot_be_sent_is_watched_in_place(lab):
    source = """
        import threading, time, stanch
        lock, kept = threading.Lock(), []
        def step(n):
            with lock:
                kept.append(bytearray(3000)); time.sleep(0.001)
        diagnosis = stanch.check(step)
        print(diagnosis.verdict, diagnosis.findings[0].holder, diagnosis.remedies, "in place" in diagnosis.unseen[-1])
    """
    assert lab.alone(source).stdout == "leak __main__.kept[*] () True\n"


def test_watch(lab):
    source = """
        import os, time, stanch
        kept = []
        with stanch.watch(output="recording.db") as watch:
            while len(kept) % 500 or not (watch.diagnosis.findings and watch.diagnosis.findings[0].holder):
                kept.append(bytearray(4000)); watch.step(); time.sleep(0.001)
        finding = watch.diagnosis.findings[0]
        while len(os.listdir("/proc/self/task")) > 1:
            time.sleep(0.01)
        print(watch.diagnosis.verdict, finding.holder, round(finding.bytes_per_step, -3), watch.diagnosis.processes)
    """
    result = lab.alone(source)
    assert result.stdout == "leak __main__.kept[*] 4000.0 1\n", result.stderr
    assert lab.report().verdict == "leak"


def test_watch_does_not_overwrite_a_recording(tmp_path):
    (tmp_path / "old.db").write_text("old")
    threads = threading.active_count()
    with pytest.raises(stanch.StanchError, match="already exists"):
        stanch.watch(output=tmp_path / "old.db").start()
    assert ((tmp_path / "old.db").read_text(), threading.active_count()) == ("old", threads)


def test_generated_inputs_are_new_and_repeatable():
    texts = list(itertools.islice(stanch.inputs.texts(words=(1, 5)), 200))
    assert len(set(texts)) == 200
    assert texts == list(itertools.islice(stanch.inputs.texts(words=(1, 5)), 200))
    assert sorted(itertools.islice(stanch.inputs.lengths(3, 12), 10)) == list(range(3, 13))
    arrays = list(itertools.islice(stanch.inputs.arrays(1, (2, 4), dtype="int64"), 50))
    assert {array.shape for array in arrays} == {(1, 2), (1, 3), (1, 4)}
    assert arrays[0].dtype == numpy.int64


def test_importing_stanch_loads_nothing_else(lab):
    assert (
        lab.alone("import sys; before = set(sys.modules); import stanch; print(set(sys.modules) - before)").stdout
        == "{'stanch'}\n"
    )


BROKEN_ANALYSIS = """
    import sys
    print("noise", end="")
    if sys.argv[0] == "-c":
        import stanch.analysis.verdict
        stanch.analysis.verdict.diagnose = lambda recording: 1 / 0
"""


def test_a_bug_in_the_supervisor_is_an_error_and_no_hang(lab):
    lab.write(BROKEN_ANALYSIS, "broken/sitecustomize.py")
    source = """
        import os, stanch
        from stanch.supervisor.remote import Remote
        def show(get):
            try: get()
            except stanch.StanchError as error: print("ZeroDivisionError" in str(error))
        with stanch.watch() as watch:
            show(lambda: watch.diagnosis)
            show(Remote.to([os.getpid()]).diagnosis)
        show(lambda: watch.diagnosis)
    """
    result = lab.alone(source, env={"PYTHONPATH": str(lab.folder / "broken")})
    assert (result.status, result.stdout) == (0, "noiseTrue\nTrue\nTrue\n"), result.stderr


def test_a_stuck_supervisor_is_an_error_and_no_hang(lab):
    source = """
        import os, psutil, stanch
        from stanch.supervisor.remote import Remote
        with stanch.watch() as watch:
            stanch.model.wire.ANSWER_SECONDS = 0.2
            psutil.Process().children()[0].suspend()
            for get in Remote.to([os.getpid()]).diagnosis, lambda: watch.diagnosis:
                try: get()
                except stanch.StanchError as error: print(error)
        print(psutil.Process().children())
    """
    result = lab.alone(source, env={"TMPDIR": str(lab.folder)})
    assert result.stdout == "stanch's supervisor gave no answer in 0.2 s\n" * 2 + "[]\n", result.stderr
