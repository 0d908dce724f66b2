"""`contain` beside other ways to recycle a worker."""

import contextlib
import itertools
import os
import socket
import time
import timeit
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from multiprocessing import get_context

import numpy

import stanch
from benchmarks.common import PROGRAMS, PYTHON, show, start
from benchmarks.programs import model

CALLS, PER_SECOND, CALLS_PER_WORKER = 3000, 100, 500


def _offer_load(label, call, memory=None):
    """Calls start on time whether or not earlier ones have ended, and are timed from when they were due."""
    call(-1)
    began, peak = time.monotonic(), 0

    def timed(number):
        with contextlib.suppress(Exception):
            call(number)
            return time.monotonic() - began - number / PER_SECOND

    with ThreadPoolExecutor(1000) as pool:
        futures = []
        for number in range(CALLS):
            time.sleep(max(0.0, began + number / PER_SECOND - time.monotonic()))
            futures.append(pool.submit(timed, number))
            peak = max(peak, memory() if memory else 0)
    times = sorted(filter(None, (future.result() for future in futures)))
    figures = f"p99 {times[int(0.99 * len(times))] * 1e3:,.1f} ms, {CALLS - len(times)} failed"
    show(label, figures + (f", peak {peak / 1e6:.0f} MB" if memory else ""))


def _contained(load_seconds, budget):
    with stanch.contain(partial(model.Model, load_seconds), budget) as proxy:
        _offer_load(f"contain, {load_seconds} s load, budget {budget}", proxy, lambda: proxy.stats.memory_bytes)
        show("", f"{proxy.stats.handovers} handovers, {proxy.stats.stalls} with a wait")


def recycling():
    """100 calls/s for 30 s on one worker that leaks 200 kB per call"""
    for load_seconds, budget in ((3, "10GB"), (3, "300MB"), (6, "300MB")):
        _contained(load_seconds, budget)


def recycling_peers():
    """The same with a 3 s load and a restart about every 500 calls"""
    import loky
    import pebble

    os.environ["LOAD_SECONDS"] = "3"
    gunicorn = ["gunicorn", "--max-requests", CALLS_PER_WORKER, "--bind", "127.0.0.1:{port}"]
    uvicorn = [*gunicorn, "--worker-class", "uvicorn_worker.UvicornWorker"]
    granian = ["granian", "--interface", "wsgi", "--blocking-threads", 1, "--port", "{port}", "--factory"]
    granian += ["--workers-max-rss", 170, "--rss-sample-interval", 1]
    for label, command in (
        ("gunicorn", [*gunicorn, "model:wsgi()"]),
        ("gunicorn --preload", [*gunicorn, "--preload", "model:wsgi()"]),
        ("gunicorn, uvicorn worker", [*uvicorn, "model:asgi()"]),
        ("gunicorn, uvicorn worker, --preload", [*uvicorn, "--preload", "model:asgi()"]),
        ("granian", [*granian, "model:wsgi"]),
    ):
        _offer_requests(label, command)
    _offer_requests("granian, 6 s load", [*granian, "model:wsgi"], load_seconds=6)
    with pebble.ProcessPool(1, CALLS_PER_WORKER, model.load, context=get_context("fork")) as pool:
        _offer_load("pebble", lambda number: pool.schedule(model.call, [number]).result())
    with loky.ProcessPoolExecutor(1, initializer=model.load_in_loky, initargs=[CALLS_PER_WORKER]) as pool:
        _offer_load("loky", lambda number: pool.submit(model.call, number).result())


def _offer_requests(label, command, load_seconds=3):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    words = [str(word).format(port=port) for word in command]
    server = start(
        [*PYTHON, "-m", *words], os.environ | {"PYTHONPATH": str(PROGRAMS), "LOAD_SECONDS": str(load_seconds)}
    )

    def request(_):
        with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            connection.request("GET", "/")
            if connection.getresponse().read() != b"ok":
                raise ConnectionError

    try:
        time.sleep(load_seconds + 3)
        _offer_load(label, request)
    finally:
        server.terminate()
        server.wait()


def transport():
    """One call's cost"""
    import loky

    def best(call, number):
        call()
        return min(timeit.repeat(call, number=number, repeat=7)) / number * 1e3

    with ProcessPoolExecutor(1, get_context("fork")) as pool, stanch.contain(lambda: int) as proxy:
        ours, theirs = best(proxy, 2000), best(lambda: pool.submit(int).result(), 2000)
    show("no-op", f"{ours:.3f} ms against ProcessPoolExecutor's {theirs:.3f} ms: {theirs / ours:.1f}x faster")
    with loky.ProcessPoolExecutor(1) as pool, stanch.contain(lambda: model.large_array) as proxy:
        ours, theirs = best(proxy, 10), best(lambda: pool.submit(model.large_array).result(), 10)
    show("16 MB array back", f"{ours:.1f} ms against loky's {theirs:.1f} ms: {theirs / ours:.1f}x faster")


def handovers():
    """A million calls and a thousand handovers, each call logged where it runs"""

    def factory(path=os.path.abspath("log")):  # noqa: B008
        kept, log = [], os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        return lambda n: (os.write(log, n.to_bytes(4, "little")), kept.append(b"x" * 8000), n)[-1]

    with stanch.contain(factory) as proxy:
        fresh = proxy.stats.memory_bytes
    numbers = itertools.count()
    with stanch.contain(factory, 2 * fresh + 8e6) as proxy:

        def use(_):
            wrong = 0
            for number in numbers:
                wrong += proxy(number) != number
                if number >= 10**6 and not number % 50 and proxy.stats.handovers >= 1000:
                    break
            return wrong

        with ThreadPoolExecutor(3) as pool:
            wrong = sum(pool.map(use, range(3)))
        count, logged = next(numbers), numpy.sort(numpy.fromfile("log", "<u4"))
        is_exact = numpy.array_equal(logged, numpy.arange(count))
        show(
            f"{count:,} calls, {proxy.stats.handovers:,} handovers",
            f"{wrong} misdelivered, each run exactly once: {is_exact}",
        )


def spacy_server():
    """spaCy behind FastAPI, through ten handovers"""
    import fastapi
    import spacy
    from fastapi.testclient import TestClient

    def factory():
        import spacy

        nlp = spacy.blank("en")
        return lambda text: [token.text for token in nlp(text)]

    with stanch.contain(factory) as proxy:
        budget = 2 * proxy.stats.memory_bytes + 90e6
    api, nlp, peak, wrong = fastapi.FastAPI(), spacy.blank("en"), 0, 0
    with stanch.contain(factory, budget) as proxy, TestClient(api) as client:

        @api.post("/")
        async def tokens(text: str = fastapi.Body()):
            return await proxy.aio(text)

        for text in itertools.takewhile(lambda _: proxy.stats.handovers < 10, stanch.inputs.texts(100)):
            with nlp.memory_zone():
                wrong += client.post("/", json=text).json() != [token.text for token in nlp(text)]
            peak = max(peak, proxy.stats.memory_bytes)
        show(
            f"{proxy.stats.calls:,} requests",
            f"{wrong} answers differ, peak {peak / 1e6:.0f} MB of {budget / 1e6:.0f} MB",
        )


SECTIONS = [recycling, recycling_peers, transport, handovers, spacy_server]
