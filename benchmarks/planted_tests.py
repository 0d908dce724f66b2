"""`pytest --stanch` beside pytest-memray, on other projects' own suites with one leaking test planted in the middle.

python -m benchmarks.planted_tests [SUITE ...]. It needs networkx, numpy, hypothesis and pytest-memray.
"""

import importlib.util
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import PYTHON, show

SUITES = {
    "networkx": ["classes/tests", "generators/tests", "readwrite/tests", "linalg/tests"],
    "numpy": ["lib/tests/test_function_base.py", "lib/tests/test_nanfunctions.py", "ma/tests", "polynomial/tests"],
}
TOOLS = {"alone": [], "stanch": ["--stanch"], "memray": ["--memray", "--most-allocations=3"]}
ROUNDS = {"alone": 3, "stanch": 3, "memray": 1}
PLANTED = """
LISTENERS = []

def test_planted():
    LISTENERS.extend(bytes(3000) for _ in range(1000))
"""


def measure(paths, options, folder):
    command = [*PYTHON, "-m", "pytest", "-q", "--tb=no", "-p", "no:cacheprovider", *options, *map(str, paths)]
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.monotonic() - start, sum(after[:2]) - sum(before[:2]), output


def compare_tools(name, folder):
    home = Path(importlib.util.find_spec(name).origin).parent
    paths = [home / part for part in SUITES[name]]
    paths.insert(len(paths) // 2, Path(folder, "test_planted.py"))
    paths[len(paths) // 2].write_text(PLANTED)
    measure(paths, ["--collect-only"], folder)  # Writes the bytecode.
    runs = {tool: [] for tool in TOOLS}
    for turn in range(max(ROUNDS.values())):
        for tool in [tool for tool in TOOLS if turn < ROUNDS[tool]]:
            runs[tool].append(measure(paths, TOOLS[tool], folder))
    alone = [statistics.median(run[part] for run in runs["alone"]) for part in (0, 1)]
    for tool, results in runs.items():
        wall, cpu = (statistics.median(run[part] for run in results) for part in (0, 1))
        outcome = results[-1][2].splitlines()[-1]
        show(f"{name}, {tool}", f"{wall / alone[0]:.2f}x wall, {cpu / alone[1]:.2f}x CPU: {outcome}")
    print(runs["stanch"][-1][2].partition("memory that tests kept")[2].partition("\n")[2].partition("\n==")[0])
    print("pytest-memray's three:", *re.findall(r"Allocation results for \S*::(\S+)", runs["memray"][-1][2]))


if __name__ == "__main__":
    for suite in sys.argv[1:] or SUITES:
        with tempfile.TemporaryDirectory() as scratch:
            compare_tools(suite, scratch)
