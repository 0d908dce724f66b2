"""What watching costs."""

import contextlib
import itertools
import json
import os
import time
from pathlib import Path
from statistics import median

from benchmarks.common import PROGRAMS, PYTHON, STANCH, diagnosis, finish, loop_environment, run, show, start

SECONDS, PEER_SECONDS = 60, 15
MEMRAY = [*PYTHON, "-m", "memray", "run", "--quiet", "--force", "--aggregate", "--native", "-o", "memray.bin"]
SCALENE = [*PYTHON, "-m", "scalene", "run"]


def _beside_alone(watcher, *arguments):
    """Run both at once and keep swapping their cores, so that the machine's changing speed cancels out."""
    files = Path("alone.json"), Path("watched.json")
    processes = [
        start([*command, PROGRAMS / "loop.py"], loop_environment(*arguments, path=file))
        for command, file in zip((PYTHON, watcher), files, strict=True)
    ]
    cores = sorted(os.sched_getaffinity(0))[:2]
    for turn in itertools.count():
        states = [_read(file) for file in files]
        if any("steps" in state for state in states):
            break
        for side, state in enumerate(states):
            with contextlib.suppress(KeyError, ProcessLookupError):
                os.sched_setaffinity(state["pid"], [cores[(side + turn) % 2]])
        time.sleep(0.5)
    totals = [{"all_cpu_seconds": finish(process).cpu_seconds} for process in processes]
    results = [_read(file) | total for file, total in zip(files, totals, strict=True)]
    for file in files:
        file.unlink()
    return results


def _read(file):
    with contextlib.suppress(OSError, ValueError):
        return json.loads(file.read_text())
    return {}


def steady():
    """CPU time of a steady program for the same steps, as a ratio to the program alone"""
    watchers = (
        ("stanch", [*STANCH, "run"], SECONDS),
        ("memray", MEMRAY, PEER_SECONDS),
        ("scalene", SCALENE, PEER_SECONDS),
    )
    for kind, (name, watcher, seconds) in itertools.product(("python", "spacy", "torch"), watchers):
        alone, watched = _beside_alone(watcher, kind, seconds)
        in_loop = alone["loop_cpu_seconds"] * watched["steps"] / alone["steps"]
        expected = in_loop + alone["all_cpu_seconds"] - alone["loop_cpu_seconds"]
        extra = (watched["resident_bytes"] - alone["resident_bytes"]) / 1e6
        ratios = watched["all_cpu_seconds"] / expected, watched["loop_cpu_seconds"] / in_loop
        show(f"{kind}, {name}", "{:.3f}x in all, {:.3f}x in the loop, {:+.1f} MB".format(*ratios, extra))


def leaking():
    """Steps of a leaking program with the whole diagnosis, as a ratio to the program alone"""
    # A machine's speed drifts too much to compare one run with the next. So this multiplies two things that do not:
    # the steps per CPU second of a pair, and the share of the clock for which the watched thread runs.
    watcher = [*STANCH, "run", "--json", "diagnosis.json"]
    for kind in ("python", "spacy", "torch"):
        alone, busy = _beside_alone(watcher, kind, SECONDS, True)
        pace = busy["steps"] / busy["thread_seconds"] / (alone["steps"] / alone["thread_seconds"])
        run([*watcher, PROGRAMS / "loop.py"], loop_environment(kind, SECONDS, True))
        ratios = (pace * result["thread_seconds"] / SECONDS for result in (_read(Path("loop.json")), busy))
        finding = diagnosis()["findings"][0]
        found = f"{finding['holder']} at {finding['site'][0]}"
        show(kind, "{:.3f}x with a core free, {:.3f}x with none: {}".format(*ratios, found))


def census():
    """A sized census with root paths, of torch and a million or ten million more objects"""

    def measure(tool, count):
        return json.loads(run([*PYTHON, PROGRAMS / "census.py", tool, count]).stdout)

    pairs = [(measure("stanch", 10**6), measure("guppy", 10**6)) for _ in range(5)]
    ours, theirs = (median(result["cpu_seconds"] for result in side) for side in zip(*pairs, strict=True))
    show("1 million", f"{ours:.2f} s against guppy3's {theirs:.2f} s: {theirs / ours:.1f}x less")
    larger = measure("stanch", 10**7)
    ratios = larger["cpu_seconds"] / ours, larger["bytes"] / pairs[0][0]["bytes"]
    show("10 million", "{:.1f}x the time, {:.1f}x the memory".format(*ratios))


def ledger():
    """Reading a frozen copy's blocks and giving each an owner, without the Python walk"""
    for kind, amount in ("spacy", 4000), ("blocks", 1_000_000), ("blocks", 10_000_000), ("arrays", 8):
        show(f"{kind}, {amount:,}", run([*PYTHON, PROGRAMS / "ledger.py", kind, str(amount)]).stdout.strip())


def stalls():
    """The longest that a thread waits"""
    for heap, (name, command) in itertools.product(
        ("1.5 GB", "objects"), (("alone", PYTHON), ("stanch", [*STANCH, "run"]))
    ):
        longest = json.loads(run([*command, PROGRAMS / "stalls.py", heap]).stdout)
        figures = (
            f"{longest['snapshot'] * 1e3:.0f} ms, and {longest['window'] * 1e3:.0f} ms around an allocation window"
        )
        show(f"{'torch and 1 million objects' if heap == 'objects' else heap}, {name}", figures)


def start_up():
    """Time added to a script that does nothing"""
    Path("nothing.py").touch()
    commands = [*PYTHON, "nothing.py"], [*STANCH, "run", "nothing.py"], [*PYTHON, "-c", "import stanch"]
    alone, watched, imported = map(median, zip(*([run(c).seconds for c in commands] for _ in range(15)), strict=True))
    show("stanch run", f"{(watched - alone) * 1e3:.0f} ms")
    show("import stanch", f"{(imported - alone) * 1e3:.1f} ms")
    for name, peer in (("memray", MEMRAY), ("scalene", SCALENE)):
        added = median(run([*peer, "nothing.py"]).seconds for _ in range(3)) - alone
        show(name, f"{added * 1e3:,.0f} ms: {added / (watched - alone):.1f}x as long")


SECTIONS = [steady, leaking, census, ledger, stalls, start_up]
