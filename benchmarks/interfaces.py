"""How long each interface takes."""

import asyncio
import os
import sys
import time
import timeit
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import stanch
from benchmarks.common import PROGRAMS, PYTHON, STANCH, diagnosis, run, show, start
from stanch.recording.reader import read
from stanch.recording.writer import Writer


def calls():
    """`watch.step()` and the middleware, per call"""
    with stanch.watch() as watch:
        show("watch.step()", f"{min(timeit.repeat(watch.step, number=10**6, repeat=3)):.3f} µs")
    route = SimpleNamespace(path="/items/{id}")

    async def asgi(scope, receive, send):
        scope["route"] = route

    async def serve(app):
        began = time.perf_counter()
        for _ in range(10**5):
            await app({"type": "http", "method": "GET"}, None, None)
        return (time.perf_counter() - began) * 10

    def wsgi(environ, start_response):
        return start_response("200 OK", [])

    bare, wrapped = (min(asyncio.run(serve(app)) for _ in range(5)) for app in (asgi, stanch.ASGIMiddleware(asgi)))
    show("ASGI middleware", f"{wrapped - bare:.2f} µs")
    bare, wrapped = (
        min(timeit.repeat(lambda app=app: app({"REQUEST_METHOD": "GET"}, lambda *_: None), number=10**5)) * 10
        for app in (wsgi, stanch.WSGIMiddleware(wsgi))
    )
    show("WSGI middleware", f"{wrapped - bare:.2f} µs")


def small_leak():
    """`assert_no_leak` on 100 bytes per step of 1 ms"""
    kept, times = [], []
    for _ in range(5):
        began = time.monotonic()
        try:
            stanch.assert_no_leak(lambda _: (time.sleep(0.001), kept.append(bytes(67))))
        except AssertionError as error:
            times.append(f"{str(error).split()[0]} in {time.monotonic() - began:.1f} s")
    show(f"caught {len(times)} of 5", ", ".join(times))


def attach():
    """`attach` on a process that was started without stanch"""
    program = start([*PYTHON, PROGRAMS / "loop.py", "python", 60, "leak"])
    for options in [[], ["--inject"]][: 1 + (sys.version_info >= (3, 14))]:
        seconds = run([*STANCH, "attach", "--json", "diagnosis.json", *options, program.pid]).seconds
        show(
            " ".join(["attach", *options]),
            f"{diagnosis()['verdict']} in {seconds:.1f} s, held by {diagnosis()['findings'][0]['holder']}",
        )
    program.kill()
    program.wait()


def report():
    """`report` on a week-long recording of a torch program, which is a real one stretched"""
    run([*STANCH, "run", "--output", "short.db", PROGRAMS / "loop.py", "torch", 20, "leak"])
    short = read(Path("short.db"))
    history = short.histories[0]
    stretch = 7 * 86400 / history.samples[-1].seconds
    samples = [replace(s, seconds=s.seconds * stretch + copy) for s in history.samples for copy in range(100)]
    snapshots = [replace(s, seconds=s.seconds * stretch) for s in history.snapshots]
    for workers in (1, 8):
        writer = Writer(Path(f"{workers}.db"), short.run)
        writer.add_all([replace(history, samples=tuple(samples), snapshots=tuple(snapshots))] * workers)
        writer.close()
        seconds = run([*STANCH, "report", "--html", "page.html", f"{workers}.db"]).seconds
        sizes = (os.path.getsize(name) / 1e6 for name in (f"{workers}.db", "page.html"))
        show(
            f"{workers} process(es)",
            "{:.1f} s, from a recording of {:.1f} MB to a page of {:.2f} MB".format(seconds, *sizes),
        )


SECTIONS = [calls, small_leak, attach, report]
