"""Doing it many times, or to extreme programs, harms nothing."""

import contextlib
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import psutil

from benchmarks.common import PROGRAMS, PYTHON, STANCH, diagnosis, run, show, start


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


SECTIONS = [snapshots, shapes, attach_rounds]
