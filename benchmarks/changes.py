"""`stanch compare` on every pair of runs of one program: python -m benchmarks.changes [FOLDER].

It takes about six minutes. Recordings are kept in FOLDER, and used again.
"""

import itertools
import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.common import STANCH, run, show
from stanch.analysis.changes import compare
from stanch.analysis.sides import Side
from stanch.recording.reader import read

PROGRAM = """
import json, random, sys, time
kept, start, mode = [], time.monotonic(), sys.argv[1]
while (seconds := time.monotonic() - start) < 10:
    rows = [{"id": n, "text": "x" * random.randrange(200)} for n in range(random.randrange(50, 300))]
    json.loads(json.dumps(rows))
    if mode == "per-request":
        kept.append(bytearray(2000))
    while mode == "by-clock" and len(kept) * 1000 < seconds * 50_000:
        kept.append(bytearray(1000 - sys.getsizeof(bytearray(1)) - 8))
    time.sleep(0.002)
"""
RUNS = {"flat": 15, "per-request": 11, "by-clock": 5}


def record(folder, mode, number):
    path = folder / f"{mode}-{number}.db"
    if not path.exists():
        run([*STANCH, "run", "--output", path, folder / "program.py", mode])
    return Side.of(read(path))


def outcomes(pairs):
    return ", ".join(f"{count} {outcome}" for outcome, count in Counter(compare(*p).outcome for p in pairs).items())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch)
        (folder / "program.py").write_text(PROGRAM)
        sides = {mode: [record(folder, mode, n) for n in range(count)] for mode, count in RUNS.items()}
    show("unchanged and flat", outcomes(itertools.permutations(sides["flat"], 2)))
    show("unchanged and leaking", outcomes(itertools.permutations(sides["per-request"], 2)))
    show("a new leak of 50 kB/s", outcomes(itertools.product(sides["flat"], sides["by-clock"])))
    show("that leak removed", outcomes(itertools.product(sides["by-clock"], sides["flat"])))
