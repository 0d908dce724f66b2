"""Doing it many times, or to extreme programs, harms nothing."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException

import psutil

from benchmarks.common import PROGRAMS, PYTHON, STANCH, diagnosis, run, show, start
from benchmarks.forcing import Forcer

_ROUNDS = 500
_CLIENTS = 4


def snapshots():
    """1,000 snapshots beside busy numpy, torch and tokenizer threads"""
    show("result", run([*PYTHON, PROGRAMS / "snapshots.py", 1000]).stdout.strip())


def shapes():
    """500 threads, 64 workers, a linked list 10 million deep and a dict of 10 million entries"""
    for shape in ("threads", "workers", "deep_list", "large_dict"):
        result = run([*STANCH, "run", "--json", "diagnosis.json", PROGRAMS / "shapes.py", shape])
        finding, wait = diagnosis()["findings"][0], result.seconds - diagnosis()["seconds"]
        found = f"{finding['kind']} in {len(finding['pids'])} process(es), held by {finding['holder']}"
        show(shape, f"{found}; longest stall {float(result.stdout) * 1e3:.0f} ms; answer {wait:.1f} s after the end")


def attach_rounds():
    """50 rounds of attach and detach under load, with --inject on Python 3.14 and later"""
    server = start([*PYTHON, PROGRAMS / "server.py"])
    port, outcomes = int(server.stdout.readline()), Counter()
    command = [*STANCH, "attach", "--duration", 1, *["--inject"] * (sys.version_info >= (3, 14)), server.pid]
    with ThreadPoolExecutor(1) as pool:
        rounds = pool.submit(lambda: [run(command) for _ in range(50)])
        while not rounds.done():
            outcome = "lost"
            with (
                contextlib.suppress(OSError),
                contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=5)) as client,
            ):
                client.request("GET", "/")
                outcome = "answered" if client.getresponse().status == 200 else outcome
            outcomes[outcome] += 1
            time.sleep(0.005)
        rounds.result()
    time.sleep(0.2)
    threads = psutil.Process(server.pid).num_threads()
    server.kill()
    show("requests", f"{outcomes['answered']:,} answered, {outcomes['lost']} lost, {threads} thread(s) left")


def services():
    """500 windows and 500 snapshots in a threaded torch service under gunicorn, with uvicorn's workers and gevent's"""
    for worker, app in (("uvicorn_worker.UvicornWorker", "asgi"), ("gevent", "wsgi")):
        with socket.create_server(("127.0.0.1", 0)) as listener, Forcer(0.1, walked=50, is_held=True) as forcer:
            options = f"--bind=fd://{listener.fileno()} --worker-class={worker} --timeout=300 --log-level=warning"
            command = [*PYTHON, "-m", "gunicorn", *options.split(), f"--pythonpath={PROGRAMS}", f"service:{app}()"]
            server = subprocess.Popen(command, env=os.environ | forcer.environment, pass_fds=[listener.fileno()])
            try:
                forcer.spared.add(server.pid)
                outcomes = _load(listener.getsockname()[1], forcer)
            finally:
                server.terminate()
                server.wait()
        counts = ", ".join(f"{forcer.counts[kind]} {kind}" for kind in ("windows", "snapshots", "walks"))
        show(worker, f"{outcomes[True]:,} answered, {outcomes[False]} lost or changed; {counts}")
        for reason, count in forcer.refusals.items():
            show("", f"{count} refused {reason}")


def _load(port, forcer):
    """An answer has the worker's id in it, so one from a worker that was started anew counts as changed."""

    def ask(length):
        with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=120)) as client:
            client.request("GET", f"/{length}")
            response = client.getresponse()
            return response.status == 200 and response.read()

    def repeat(length):
        while not done.wait(0.005):
            try:
                outcomes.append(bool(expected[length]) and ask(length) == expected[length])
            except (OSError, HTTPException):
                outcomes.append(False)

    expected = {length: ask(length) for length in range(8, 8 + _CLIENTS)}
    outcomes, done, counts = [], threading.Event(), forcer.counts
    with ThreadPoolExecutor(_CLIENTS) as pool:
        pool.map(repeat, expected)
        forcer.begin.set()
        # Where every window is refused, the rounds are counted instead.
        while min(counts["snapshots"], counts["windows"] or counts["refused windows"]) < _ROUNDS:
            time.sleep(0.1)
        done.set()
    return Counter(outcomes)


SECTIONS = [snapshots, services, shapes, attach_rounds]
