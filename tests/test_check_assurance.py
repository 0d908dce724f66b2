"""`check` certifies nothing that it has not tested."""

import asyncio
import dataclasses
import itertools
import sys
import tracemalloc

import numpy
import pytest

from stanch.model.awaiting import Awaiter
from stanch.trials import results
from stanch.trials.runner.result_log import ResultLog
from stanch.trials.runner.values import Digest


def tokens():
    yield from (1, 2)


async def async_tokens():
    for token in tokens():
        await asyncio.sleep(0)
        yield token


async def returning(value):
    return value


class Request:
    def __await__(self):
        return returning(tokens()).__await__()


@pytest.mark.parametrize(
    "step",
    [
        tokens,
        async_tokens,
        Request,
        lambda: map(int, "12"),
        lambda: returning(async_tokens()),
        lambda: returning(returning(tokens())),
        lambda: [returning(1), returning(2)],
        lambda: {"status": 1, "body": (token for token in [2])},
        lambda: (returning(n) for n in tokens()),
    ],
)
def test_the_work_that_a_result_puts_off_is_done(step):
    awaiter, seen = Awaiter(), []
    awaiter.exhaust(step(), seen.append)
    awaiter.close()
    assert seen == [1, 2]


def test_work_under_way_and_the_programs_own_streams_are_left_alone():
    async def fire_and_forget():
        return asyncio.get_running_loop().create_future()

    started = (n for n in itertools.count())
    next(started)
    awaiter, seen = Awaiter(), []
    with open(__file__) as file:
        for result in (fire_and_forget(), {"ids": started}, file):
            awaiter.exhaust(result, seen.append)
        assert (len(seen), seen[0].done(), next(started), file.tell()) == (3, False, 1, 0)
    awaiter.close()


def test_an_async_generator_is_run_and_cured_as_one(lab):
    source = """
        import asyncio
        kept = []
        async def step(state, x):
            await asyncio.sleep(0.001)
            yield x
            kept.append(bytearray(3000))
    """
    result = lab.stanch("check", "--max-seconds", "4", lab.write(source, "work.py"))
    assert (result.status, result.finding["holder"]) == (1, "work.kept[*]")
    cure = result.diagnosis["remedies"][0]
    assert (cure["cured"], cure["caveat"], "async for" in cure["change"]) == (True, None, True)


def test_a_generator_that_is_watched_in_place_is_run_but_not_for_ever(lab):
    source = """
        import threading, time, stanch
        lock, made = threading.Lock(), []
        def step(n):
            while lock:
                made[:] = [n]; time.sleep(0.001)
                yield
        diagnosis = stanch.check(step, max_seconds=0.5)
        print(made, diagnosis.verdict, "had not ended" in diagnosis.advice)
    """
    assert lab.alone(source).stdout == "[0] inconclusive True\n"


@pytest.mark.parametrize("raises", ["x % 20", "time.monotonic() > state + 1.5"])
def test_a_step_that_mostly_raises_or_breaks_down_is_not_called_steady(lab, raises):
    source = f"import time\nsetup = time.monotonic\ndef step(state, x):\n    time.sleep(0.001)\n    if {raises}: raise ConnectionError"
    result = lab.stanch("check", "--max-seconds", "20", lab.write(source, "work.py"))
    assert (result.status, result.verdict) == (3, "inconclusive")
    assert "raised ConnectionError" in result.diagnosis["advice"]


def test_a_remedy_that_corrupts_later_results_is_no_cure(lab):
    source = """
        import time
        names = {}
        def step(state, x):
            time.sleep(0.0005)
            names[x] = bytearray(3000)
            return x < 60 or x - 60 in names
    """
    result = lab.stanch("check", "--max-seconds", "4", lab.write(source, "work.py"))
    (cleared,) = [r for r in result.diagnosis["remedies"] if ".clear()" in r["change"] and "gc." not in r["change"]]
    assert (cleared["cured"], cleared["problem"]) == (False, "the step's results change")


@pytest.fixture
def log_of(tmp_path):
    paths = (tmp_path / str(number) for number in itertools.count())

    def write(values):
        log = ResultLog(str(path := next(paths)))
        for value in values:
            digest = Digest()
            digest.add(value)
            log.add(digest)
        log.flush()
        return path.read_bytes()

    return write


@dataclasses.dataclass
class Answer:
    score: float


def test_results_are_compared_at_every_step_and_to_within_rounding(log_of):
    arrays = numpy.random.default_rng(0).normal(size=(300, 1000)).astype("f4")
    reference = log_of(arrays)

    def compared(values):
        return results.compare(reference, log_of(values), reference, 100)

    assert compared(numpy.nextafter(arrays, 9)) == results.Comparison(False)
    assert compared(arrays[:150]) == results.Comparison(None, "too few")
    assert compared(arrays[:, ::-1]).has_changed
    arrays[-1, -100:] = 0
    assert compared(arrays).has_changed
    for a, b in [(Answer(0.5), Answer(0.51)), (["ab", "c"], ["a", "bc"]), (float("nan"), 0.0), ({1}, {2})]:
        assert results.differences(log_of([a, a]), log_of([a, b])) == 1


def test_results_that_cannot_be_compared_are_said_to_be(log_of):
    for values, why in [([None] * 9, "none"), ([(1, object())] * 9, "unreadable")]:
        assert results.compare(log_of(values), log_of(values), b"", 1) == results.Comparison(None, why)
    coins = numpy.random.default_rng(0).integers(2, size=(3, 500)).tolist()
    assert results.compare(*map(log_of, coins), 1) == results.Comparison(None, "varying")


def test_logging_results_keeps_nothing(log_of):
    def values():
        for number in range(3000):
            sizes[number > 1500] = tracemalloc.get_traced_memory()[0]
            yield {"id": number, "scores": numpy.ones(number % 9)}

    sizes = [0, 0]
    tracemalloc.start()
    log_of(values())
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 1500 * sys.getsizeof(0) / 10
