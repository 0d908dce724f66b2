"""Attaching to what is already running. Each section needs the right to trace its own children."""

import contextlib
import os
import random
import select
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.common import PROGRAMS, STANCH, diagnosis, show
from stanch.model.errors import StanchError
from stanch.model.records import Run
from stanch.recording.writer import Writer
from stanch.supervisor import inject
from stanch.supervisor.evidence.investigator import Depth
from stanch.supervisor.tree import Supervisor

INJECTIONS, PER_PROCESS = 1000, 8
PATIENCE_SECONDS = 60
REQUESTS, BURST = 1000, 50
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@contextlib.contextmanager
def running(command, env=(), **options):
    words = list(map(str, command))
    with subprocess.Popen(words, env=os.environ | ONE_THREAD | dict(env), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def read_line(process):
    if not select.select([process.stdout], [], [], PATIENCE_SECONDS)[0]:
        raise TimeoutError
    return process.stdout.readline().strip()


def inject_once(process, counts):
    """Return the longest stop. Requests are sent meanwhile."""
    supervisor, is_over = Supervisor(Writer(None, Run("target", "")), Depth(0, 0)), threading.Event()

    def send():
        while not is_over.wait(random.uniform(0, 0.1)):
            line = f"{random.random()}\n"
            print(line, end="", file=process.stdin, flush=True)
            counts["requests"] += 1
            counts["lost requests"] += read_line(process) != str(sum(map(ord, line)))

    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(send)
        try:
            watcher = supervisor.attach(process.pid)[process.pid]
            return inject.inject(process.pid, supervisor.shared_folder, lambda: watcher.is_linked)
        finally:
            is_over.set()
            supervisor.finish()
            sender.result()


def injections():
    """1,000 injections, into the Pythons that PYTHONS lists as PATH does. Each needs numpy."""
    pythons = os.environ.get("PYTHONS", sys.executable).split(os.pathsep)
    cases = [(python, kind) for python in pythons for kind in ("numpy_threads", "idle_loop", "waiting_main")]
    counts, stops = Counter(), []
    for number in range(INJECTIONS // PER_PROCESS):
        python, kind = cases[number % len(cases)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with running([python, PROGRAMS / "injected.py", kind], **pipes) as process:
            try:
                read_line(process)
                for _ in range(PER_PROCESS):
                    stops.append(inject_once(process, counts))
                process.stdin.close()
                counts["changed results"] += read_line(process) != "right"
                counts["crashes"] += process.wait(PATIENCE_SECONDS) != 0
            except (StanchError, OSError, subprocess.TimeoutExpired) as error:
                counts["hangs or refusals"] += 1
                show(f"{python}, {kind}", repr(error))
    show("injections", len(stops))
    for name in ("requests", "lost requests", "changed results", "crashes", "hangs or refusals"):
        show(name, counts[name])
    figures = statistics.median(stops), statistics.quantiles(stops, n=100)[-1], max(stops)
    show("longest stop: median, 99%, most", ", ".join(f"{seconds * 1e3:.1f} ms" for seconds in figures))
    show("stops over 50 ms", sum(seconds > 0.05 for seconds in stops))


@contextlib.contextmanager
def service(leaks):
    """Yield the master's id, and a function that sends a burst of requests."""
    import httpx

    socket = Path("web.sock").absolute()
    command = [sys.executable, "-m", "gunicorn", "embedder:app", "--pythonpath", PROGRAMS, "-b", f"unix:{socket}"]
    command += ["-w", "2", "-k", "uvicorn_worker.UvicornWorker", "--timeout", "600"]
    transport = httpx.HTTPTransport(uds=str(socket), limits=httpx.Limits(max_keepalive_connections=0))
    words = "the cat sat on a mat while dogs ran far past green hills".split()  # noqa: SIM905
    with running(command, {"LEAK": "1" * leaks}, **QUIET) as master, httpx.Client(transport=transport) as client:

        def get(route):
            text = " ".join(random.choices(words, k=8))
            return client.get(f"http://localhost/v1/{route}/{text}", timeout=600).raise_for_status().json()

        def burst(count=BURST):
            with ThreadPoolExecutor(3) as pool:
                list(pool.map(get, random.choices(["embed", "search", "health"], k=count)))

        workers = set()
        while len(workers) < 2:
            time.sleep(0.2)
            with contextlib.suppress(httpx.TransportError):
                workers.add(get("health"))
        burst(4 * BURST)
        yield master.pid, burst


def attach_to_service(leaks, recording):
    options = "--inject", "--duration", "900", "--json", "diagnosis.json", "--output", recording
    with service(leaks) as (master, burst), running([*STANCH, "attach", *options, master], **QUIET) as attach:
        time.sleep(5)
        for _ in range(REQUESTS // BURST):
            burst()
            time.sleep(random.uniform(0.2, 1.5))
        attach.terminate()
        attach.wait()
    found = diagnosis()
    first = (found["findings"] or [{}])[0]
    return found["verdict"], first.get("holder"), first.get("route")


def attached_service():
    """`attach --inject` on the master of FastAPI and sentence-transformers under gunicorn, for 1,000 requests."""
    for number in range(int(os.environ.get("RUNS", 5))):
        for leaks in (True, False):
            name = f"{'leaking' if leaks else 'clean'}-{number + 1}"
            show(name, attach_to_service(leaks, f"{name}.db"))


LEAKING = """
import time
sessions = {}
def handle(n):
    sessions[n] = bytearray(2000)
for n in range(100_000):
    handle(n)
    time.sleep(0.002)
"""


def time_to_cause():
    """From the first command to a named cause, for a process that keeps 2 kB per step. memray needs gdb or lldb."""
    Path("leaking.py").write_text(LEAKING)
    with running([sys.executable, "leaking.py"]) as process:
        time.sleep(2)
        start = time.monotonic()
        subprocess.run(
            [*STANCH, "attach", "--inject", "--json", "diagnosis.json", str(process.pid)], **QUIET, check=True
        )
        found = diagnosis()
        holder = (found["findings"] or [{}])[0].get("holder")
        show("stanch attach --inject", f"{time.monotonic() - start:.1f} s: {found['verdict']}, {holder}")
    memray = [sys.executable, "-m", "memray"]
    with running([sys.executable, "leaking.py"]) as process:
        time.sleep(2)
        start = time.monotonic()
        subprocess.run([*memray, "attach", "-o", "capture.bin", str(process.pid)], **QUIET, check=True)
        time.sleep(1)
        subprocess.run([*memray, "detach", str(process.pid)], **QUIET, check=True)
        stats = subprocess.run([*memray, "stats", "capture.bin"], capture_output=True, text=True, check=True).stdout
        site = stats.partition("(by size):")[2].split()[1]
        show("memray attach for 1 s, detach, stats", f"{time.monotonic() - start:.1f} s: allocated at {site}")


SECTIONS = [injections, attached_service, time_to_cause]
