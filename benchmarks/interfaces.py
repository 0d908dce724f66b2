"""How long each interface takes."""

import asyncio
import os
import shutil
import sys
import time
import timeit
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import stanch
from benchmarks.common import PROGRAMS, PYTHON, STANCH, diagnosis, loop_environment, run, show, start
from stanch.recording.reader import read
from stanch.recording.writer import Writer


def calls():
    """`watch.step()` and the middleware, per call"""
    began = time.monotonic()
    with stanch.watch():
        pass
    show("starting and stopping a watch", f"{(time.monotonic() - began) * 1e3:.0f} ms")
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


def check():
    """`check`, with a small and a large heap, and with a million lines of inputs"""
    Path("lines.txt").write_text("".join(f"line {number} of the inputs\n" for number in range(10**6)))
    for label, objects, options in (
        ("no state", 0, []),
        ("3 million objects", 3 * 10**6, []),
        ("a million lines", 0, ["--inputs", "lines.txt"]),
    ):
        Path("work.py").write_text(
            f"def setup(): return {{'table': list(map(str, range({objects}))), 'log': []}}\n"
            "def step(state, x): state['log'].append(bytearray(sum(range(5000)) % 3000))\n"
        )
        seconds = run([*STANCH, "check", "--json", "diagnosis.json", *options, "work.py"]).seconds
        result = diagnosis()
        show(label, f"{seconds:.1f} s: {result['findings'][0]['holder']}, {len(result['remedies'])} remedies")


def attach():
    """`attach` on a process that was started without stanch"""
    program = start([*PYTHON, PROGRAMS / "loop.py"], loop_environment("python", 60, True))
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
    run([*STANCH, "run", "--output", "short.db", PROGRAMS / "loop.py"], loop_environment("torch", 20, True))
    short = read(Path("short.db"))
    history = short.histories[0]
    stretch = 7 * 86400 / history.samples[-1].seconds
    samples = [replace(s, seconds=s.seconds * stretch + copy) for s in history.samples for copy in range(100)]
    snapshots = [replace(s, seconds=s.seconds * stretch) for s in history.snapshots]
    for workers in (1, 8, 64):
        writer = Writer(Path(f"{workers}.db"), short.run)
        writer.add_all([replace(history, samples=tuple(samples), snapshots=tuple(snapshots))] * workers)
        writer.close()
        seconds = run([*STANCH, "report", "--html", "page.html", f"{workers}.db"]).seconds
        sizes = (os.path.getsize(name) / 1e6 for name in (f"{workers}.db", "page.html"))
        figures = "{:.1f} s, from a recording of {:.1f} MB to a page of {:.2f} MB".format(seconds, *sizes)
        show(f"{workers} process(es)", f"{figures}, which opens in {_seconds_to_open(Path('page.html')):.2f} s")


def _seconds_to_open(path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(path.resolve().as_uri())
        return page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart") / 1e3


SECTIONS = [calls, small_leak, check, attach, report]
