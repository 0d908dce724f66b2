"""`stanch bisect` on known leaks, with each answer checked by resident memory alone, without stanch.

python -m benchmarks.releases FOLDER ... A folder has workload.py, case.toml with its `calls`, and the pins that leak
and that do not: requirements.txt and requirements-fixed.txt. Run it twice for times without downloads.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import STANCH, show

UV = [sys.executable, "-m", "uv", "--quiet"]
LINKS = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
PLAIN = """
import itertools, os, sys, workload
resident = lambda: int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
state, calls = workload.setup(), int(sys.argv[1])
for done, x in enumerate(itertools.islice(workload.inputs(), calls)):
    workload.step(state, x)
    if done == calls // 10:
        start = resident()
    elif done > calls // 10 and done % 50 == 0 and resident() - start > 2e9:
        break
print(resident() - start)
"""


def pins(path):
    return dict(re.findall(r"^([\w.-]+)==(\S+)", path.read_text(), re.MULTILINE))


def measure(case, folder):
    leaking, fixed = pins(case / "requirements.txt"), pins(case / "requirements-fixed.txt")
    package = next(name for name in leaking if fixed.get(name, leaking[name]) != leaking[name])
    calls = re.search(r"^calls = (\d+)", (case / "case.toml").read_text(), re.MULTILINE)[1]
    python = folder / "env" / "bin" / "python"
    install = [*UV, "pip", "install", "--python", python, "--no-deps", *LINKS]
    subprocess.run([*UV, "venv", "--no-project", "--python", sys.executable, folder / "env"], check=True)
    subprocess.run([*install, "-r", case / "requirements.txt"], check=True)
    (folder / "workload.py").write_bytes((case / "workload.py").read_bytes())

    def plain_megabytes():
        ended = subprocess.run([python, "-c", PLAIN, calls], cwd=folder, capture_output=True, check=True)
        return int(ended.stdout.split()[-1]) / 1e6

    before, start = plain_megabytes(), time.monotonic()
    command = [*STANCH, "bisect", "--python", python, "--package", package, "--json", "out.json", "workload.py"]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    seconds = time.monotonic() - start
    print(ended.stdout or ended.stderr[-500:])
    releases = json.loads((folder / "out.json").read_text())["releases"] if ended.stdout else {"tried": []}
    named = releases.get("fixed_in") or releases.get("last_clean")
    outcome = "no release named"
    for tried in [tried for tried in releases["tried"] if tried["version"] == named]:
        subprocess.run([*install, f"{package}=={named}", *tried["needs"]], check=True)
        outcome = f"{named}: {before:.1f} MB → {plain_megabytes():.1f} MB"
    show(case.name, f"{package} {leaking[package]} → {outcome}; {seconds:.0f} s")
    return seconds


if __name__ == "__main__":
    times = []
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            times.append(measure(Path(name).resolve(), Path(scratch)))
    show("median", f"{statistics.median(times):.0f} s")
