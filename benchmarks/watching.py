"""What watching costs."""

import json
from statistics import median

from benchmarks.common import PROGRAMS, PYTHON, STANCH, diagnosis, finish, run, show, start

SECONDS = 60
MEMRAY = [*PYTHON, "-m", "memray", "run", "--quiet", "--force", "--aggregate", "--native", "-o", "memray.bin"]


def _beside_alone(watcher, *arguments):
    """Run both at once, one on each core, so that the machine's changing speed cancels out."""
    processes = [start([*command, PROGRAMS / "loop.py", *arguments]) for command in (PYTHON, watcher)]
    return [(json.loads(result.stdout), result.cpu_seconds) for result in map(finish, processes)]


def steady():
    """CPU time per step of a steady program, as a ratio to the program alone"""
    for kind in ("python", "spacy", "torch"):
        for name, watcher, seconds in (("stanch", [*STANCH, "run"], SECONDS), ("memray", MEMRAY, SECONDS / 6)):
            (alone, alone_cpu), (watched, all_cpu) = _beside_alone(watcher, kind, seconds)
            per_step = alone_cpu / alone["steps"] * watched["steps"]
            own = watched["cpu_seconds"] / (alone["cpu_seconds"] / alone["steps"] * watched["steps"])
            extra = (watched["resident_bytes"] - alone["resident_bytes"]) / 1e6
            show(f"{kind}, {name}", f"{all_cpu / per_step:.3f}x in all, {own:.3f}x in the process, {extra:+.1f} MB")


def leaking():
    """Steps per second of a leaking program with the whole diagnosis, as a ratio to the program alone"""
    for kind in ("python", "torch"):
        (alone, _), (watched, _) = _beside_alone([*STANCH, "run", "--json", "diagnosis.json"], kind, SECONDS, "leak")
        finding = diagnosis()["findings"][0]
        show(kind, f"{watched['steps'] / alone['steps']:.3f}x, {finding['holder']} at {finding['site'][0]}")


def census():
    """A sized census with root paths, of torch and a million or ten million more objects"""
    stanch, guppy, larger = (
        json.loads(run([*PYTHON, PROGRAMS / "census.py", tool, count]).stdout)
        for tool, count in (("stanch", 10**6), ("guppy", 10**6), ("stanch", 10**7))
    )
    ratio = guppy["cpu_seconds"] / stanch["cpu_seconds"]
    show("1 million", f"{stanch['cpu_seconds']:.2f} s against guppy3's {guppy['cpu_seconds']:.2f} s: {ratio:.1f}x less")
    show("10 million", ", ".join(f"{larger[key] / stanch[key]:.1f}x the {key}" for key in ("cpu_seconds", "bytes")))


def stalls():
    """The longest that a thread of a 1.5 GB process waits"""
    for name, command in (("alone", PYTHON), ("stanch", [*STANCH, "run"])):
        longest = json.loads(run([*command, PROGRAMS / "stalls.py"]).stdout)
        show(
            name,
            f"{longest['snapshot'] * 1e3:.0f} ms, and {longest['window'] * 1e3:.0f} ms around an allocation window",
        )


def start_up():
    """Time added to a script that does nothing"""
    with open("nothing.py", "w"):
        commands = [*PYTHON, "nothing.py"], [*STANCH, "run", "nothing.py"], [*PYTHON, "-c", "import stanch"]
    alone, watched, imported = map(median, zip(*([run(c).seconds for c in commands] for _ in range(15)), strict=True))
    show("stanch run", f"{(watched - alone) * 1e3:.0f} ms")
    show("import stanch", f"{(imported - alone) * 1e3:.1f} ms")


SECTIONS = [steady, leaking, census, stalls, start_up]
