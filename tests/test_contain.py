"""`stanch.contain`, with real workers."""

import asyncio
import concurrent.futures
import itertools
import logging
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import cloudpickle
import prometheus_client
import psutil
import pytest

import stanch

cloudpickle.register_pickle_by_value(sys.modules[__name__])


class Model:
    size = 3

    def __init__(self, weights=0, load_seconds=0.0):
        time.sleep(load_seconds)
        self.kept = [b"x" * weights]
        self.thread = threading.get_ident()
        self.closed = []

    def __call__(self, value, leak=0):
        self.kept.append(b"x" * leak)
        return value

    def where(self):
        return os.getpid(), self.thread == threading.get_ident(), len(self.kept)

    def fail(self, kind=KeyError):
        raise kind("missing")

    async def cancel_itself(self):
        asyncio.current_task().cancel()
        await asyncio.sleep(1)

    def sleep(self, seconds):
        time.sleep(seconds)
        return seconds

    def crash_once(self, marker):
        if not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return "survived"

    def tokens(self, count, leak=0):
        try:
            for number in range(count):
                yield self(number, leak)
        finally:
            self.closed.append(count)

    async def async_tokens(self, count):
        for number in range(count):
            await asyncio.sleep(0)
            yield number


@pytest.fixture(scope="module")
def fresh_bytes():
    with stanch.contain(Model) as model:
        return model.stats.memory_bytes


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_calls_attributes_and_exceptions():
    with stanch.contain(Model, warm_up=lambda model: model(0)) as model:
        pid, is_factorys_thread, calls = model.where()
        assert (pid != os.getpid(), is_factorys_thread, calls) == (True, True, 2)
        assert (model({"a": [1]}), model.size(), model.kept.count(b"y")) == ({"a": [1]}, 3, 0)
        with pytest.raises(KeyError, match="missing") as raised:
            model.fail()
        assert "in fail" in str(raised.value.__cause__)
        with pytest.raises(TypeError, match="pickle"):
            model(threading.Lock())
        assert model.where()[0] == pid
    assert not psutil.pid_exists(pid)
    with pytest.raises(stanch.WorkerError, match="closed"):
        model(1)


def test_large_arrays_do_not_alias():
    import numpy

    with stanch.contain(Model) as model:
        sent = [numpy.full((500, 1000), n, "f4") for n in range(3)] + [
            numpy.asfortranarray(numpy.eye(300)),
            numpy.eye(400)[::2],
        ]
        received = [model(array) for array in sent] + model(sent)
        received[0] += 0
        assert all(numpy.array_equal(a, b) for a, b in zip(sent * 2, received, strict=True))


def test_streams():
    with stanch.contain(Model) as model:
        assert [(token, model(token)) for token in model.tokens(3)] == [(0, 0), (1, 1), (2, 2)]
        assert list(model.async_tokens(2)) == [0, 1]
        assert next(model.tokens(100)) == 0
        wait_until(lambda: model.closed() == [3, 100])

        async def use():
            gathered = await asyncio.gather(*map(model.aio, range(50)))
            return (
                gathered,
                [token async for token in model.aio.tokens(3)],
                await asyncio.create_task(model.aio.sleep(0)),
            )

        assert asyncio.run(use()) == (list(range(50)), [0, 1, 2], 0)


@pytest.mark.parametrize("workers", [1, 2])
def test_handovers_lose_no_call_and_keep_the_budget(fresh_bytes, workers, caplog):
    budget = (workers + 1) * fresh_bytes + 60e6
    registry = prometheus_client.CollectorRegistry()
    with caplog.at_level(logging.INFO), stanch.contain(Model, budget, workers=workers) as model:
        stanch.export_metrics(model, registry)
        stream = model.tokens(3)

        def use(thread):
            for number in itertools.takewhile(lambda _: model.stats.handovers < 4, itertools.count()):
                assert model((thread, number), leak=100_000) == (thread, number)
                assert model.stats.memory_bytes <= budget
                if number == 100:
                    list(stream) if thread == 0 else None
                time.sleep(0.01)

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(use, range(3)))
        assert registry.get_sample_value("stanch_contain_handovers_total", {"model": "model"}) >= 4
    assert "hands over" in caplog.text


def test_where_two_copies_do_not_fit_calls_wait(fresh_bytes, caplog):
    budget = fresh_bytes + 130e6
    with stanch.contain(lambda: Model(100_000_000), budget) as model:
        for number in range(200):
            assert model(number, leak=300_000) == number
            assert model.stats.memory_bytes <= budget
            time.sleep(0.002)
        assert model.stats.stalls >= 1
    assert "two copies do not fit" in caplog.text


@pytest.mark.parametrize("weights", [0, 60_000_000])
def test_a_stream_whose_reader_calls_the_model_outlasts_handovers(fresh_bytes, weights):
    budget = 2 * fresh_bytes + weights + 30e6
    with stanch.contain(lambda: Model(weights), budget) as model:
        failing = model.tokens("many")
        for number, token in enumerate(model.tokens(400)):
            assert model(token, leak=300_000) == number
            assert model.stats.memory_bytes <= budget
            time.sleep(0.002)
        assert (number, model.stats.handovers >= 2) == (399, True)
        with pytest.raises(TypeError, match="integer"):
            next(failing)


def test_calls_get_their_arguments_as_they_were():
    import numpy

    async def use(model):
        batch, calls = numpy.zeros(10_000), []
        for number in range(4):
            batch[:] = number
            calls.append(model.aio(batch))
        return [result[-1] for result in await asyncio.gather(*calls)]

    with stanch.contain(Model) as model:
        assert asyncio.run(use(model)) == [0, 1, 2, 3]


def test_assignments_are_refused():
    with stanch.contain(Model) as model:
        for proxy in (model, model.aio, model.kept):
            with pytest.raises(AttributeError, match="size cannot be changed"):
                proxy.size = 4
        with pytest.raises(AttributeError, match="Set it in the factory"):
            del model.size
        assert model.size() == 3


def test_exceptions_that_futures_and_loops_treat_as_their_own():
    async def use(model):
        for raised, seen in [
            (StopIteration, RuntimeError),
            (asyncio.CancelledError, stanch.WorkerError),
            (concurrent.futures.CancelledError, concurrent.futures.CancelledError),
            (KeyboardInterrupt, stanch.WorkerError),
        ]:
            with pytest.raises(seen):
                await asyncio.wait_for(model.aio.fail(raised), 30)

    with stanch.contain(Model) as model:
        pid = model.where()[0]
        asyncio.run(use(model))
        with pytest.raises(stanch.WorkerError, match="CancelledError"):
            model.cancel_itself()
        assert (model.where()[0], model.stats.crashes) == (pid, 0)


def test_an_item_that_a_cancelled_reader_was_waiting_for_is_not_lost():
    async def use(model):
        stream, busy = await model.aio.tokens(3), asyncio.ensure_future(model.aio.sleep(0.3))
        await asyncio.sleep(0.05)
        with suppress(asyncio.TimeoutError):
            seen.append(await asyncio.wait_for(anext(stream), 0.01))
        await busy
        seen.extend([token async for token in stream])

    seen = []
    with stanch.contain(Model) as model:
        asyncio.run(use(model))
    assert seen == [0, 1, 2]


def test_an_endless_stream_that_is_not_read_neither_blocks_calls_for_good_nor_breaks_the_budget(
    fresh_bytes, monkeypatch
):
    monkeypatch.setattr("stanch.containment.streams._MOST_ITEMS_AHEAD", 100)
    monkeypatch.setattr("stanch.containment.fleet._UNREAD_STREAM_SECONDS", 1.0)
    budget = 2 * fresh_bytes + 40e6
    with stanch.contain(Model, budget) as model:
        stream = model.tokens(10**12)
        while model.stats.handovers < 3:
            model(0, leak=200_000)
            assert model.stats.memory_bytes <= budget
            time.sleep(0.005)
        with pytest.raises(stanch.WorkerError, match="middle of the stream"):
            list(stream)


def test_a_crash_is_seen_though_the_worker_has_forked():
    def crash():
        if os.fork():
            os._exit(3)
        time.sleep(20)
        os._exit(0)

    with stanch.contain(lambda: crash, timeout=15) as model, pytest.raises(stanch.WorkerError, match="status 3"):
        model()


def test_a_model_that_does_not_leak_is_never_replaced(fresh_bytes):
    with stanch.contain(Model, 2 * fresh_bytes + 20e6) as model:
        model(0, leak=15_000_000)
        for _ in range(100):
            model.sleep(0.01)
        assert model.stats.handovers == 0


def test_the_old_worker_is_kept_if_its_replacement_fails(fresh_bytes, tmp_path):
    def factory():
        (tmp_path / "loaded").touch(exist_ok=False)
        return Model()

    with stanch.contain(factory, 2 * fresh_bytes + 30e6) as model:
        pid = model.where()[0]
        while not model.stats.load_failures:
            model(0, leak=100_000)
            time.sleep(0.01)
        assert model.where()[0] == pid


def test_a_budget_below_the_models_size_is_refused():
    with pytest.raises(stanch.BudgetError, match="budget is 60 MB"):
        stanch.contain(lambda: Model(200_000_000, 0.2), "60MB")
    with pytest.raises(ZeroDivisionError):
        stanch.contain(lambda: 1 / 0)


def test_a_crash_fails_only_the_call_in_flight(tmp_path):
    with stanch.contain(Model) as model:
        with pytest.raises(stanch.WorkerError, match="killed by signal 9 during the call"):
            model.crash_once(tmp_path / "first")
        assert model(1) == 1
    with stanch.contain(Model, idempotent=True) as model:
        assert model.crash_once(tmp_path / "second") == "survived"


def test_with_workers_killed_at_random_each_call_gets_its_own_result_or_an_error():
    rng = random.Random(0)
    with stanch.contain(Model, workers=2) as model:

        def use(thread):
            answered = 0
            for number in itertools.takewhile(lambda _: model.stats.crashes < 6, itertools.count()):
                with suppress(stanch.WorkerError):
                    assert model((thread, number)) == (thread, number)
                    answered += 1
            return answered

        with ThreadPoolExecutor(3) as pool:
            answers = pool.map(use, range(3))
            while model.stats.crashes < 6:
                pid = None
                with suppress(stanch.WorkerError):
                    pid = model.where()[0]
                time.sleep(rng.uniform(0, 0.2))
                if pid in model.stats.pids:
                    os.kill(pid, signal.SIGKILL)
            assert all(answers)


def test_time_outs_cancellation_and_the_queues_bound():
    with stanch.contain(Model, max_queue=2) as model:
        with pytest.raises(TimeoutError):
            model.with_timeout(0.1).sleep(1000)

        async def use():
            first, second, third = (
                asyncio.create_task(call) for call in (model.aio.sleep(0.3), model.aio(2), model.aio(3))
            )
            await asyncio.sleep(0)
            with pytest.raises(stanch.OverloadedError):
                await model.aio(4)
            third.cancel()
            return await first, await second

        assert asyncio.run(use()) == (0.3, 2)
        assert model.where()[2] == 2


def test_workers_exit_when_the_parent_is_killed(lab):
    source = """
        import os, time, stanch
        class Model:
            def __call__(self):
                print(os.getpid(), flush=True)
                time.sleep(1000)
        stanch.contain(Model)()
    """
    parent = lab.start([sys.executable, lab.write(source)])
    worker = psutil.Process(int(parent.stdout.readline()))
    parent.kill()
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: worker.status() == psutil.STATUS_ZOMBIE)


def test_the_device_budget_counts_what_the_driver_counts(monkeypatch):
    """NVML is a stand-in here, and gives every worker a context of 400 MB."""
    grown = {}

    def processes(_device):
        pids = [child.pid for child in psutil.Process().children()]
        return [SimpleNamespace(pid=pid, usedGpuMemory=400e6 + grown.get(pid, 0)) for pid in pids]

    monkeypatch.setattr("stanch.supervisor.system.drivers.nvml.Nvml.is_present", lambda _: True)
    for name, function in {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 1,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(free=1e9),
        "nvmlDeviceGetComputeRunningProcesses": processes,
    }.items():
        monkeypatch.setattr(f"pynvml.{name}", function)
    with pytest.raises(stanch.BudgetError, match="device_budget is 700 MB"):
        stanch.contain(Model, workers=2, device_budget="700MB")
    with stanch.contain(Model, device_budget="1GB") as model:
        assert model.stats.device_bytes == 400e6
        pid = model.where()[0]
        grown[pid] = 600e6
        wait_until(lambda: model.where()[0] != pid)
