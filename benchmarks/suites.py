"""Run other projects' own tests alone and with the probe, with a snapshot and a window forced every second.

    python -m benchmarks.suites [--short] [SUITE ...]

It lists the tests whose outcomes differ, and exits with 1 on a crash, a hang, or a difference that docs/run.md omits.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.common import PROGRAMS, PYTHON
from benchmarks.forcing import Forcer

_CPYTHON = (
    "threading thread threading_local signal os mmap sys_setprofile sys_settrace cprofile profile trace tracemalloc"
    " generators coroutines asyncgen yield_from exceptions asyncio.test_tasks"
)
_GEVENT = "greenlet event queue pool threadpool timeout local semaphore subprocess os hub monkey"
SUITES = [
    *(f"test.test_{name}" for name in _CPYTHON.split()),
    "greenlet.tests",
    *(f"gevent.tests.test__{name}" for name in _GEVENT.split()),
    "sqlalchemy",
]
SHORT = ["test.test_sys_setprofile", "test.test_mmap", "test.test_thread", "gevent.tests.test__event"]
_LEAST_SECONDS = 3  # A quick suite is repeated, so that it meets some snapshots and windows.
_HANG_SECONDS = 900
_DOCS = Path(__file__).resolve().parents[1] / "docs" / "run.md"


def run_suite(name, folder, added):
    """Return each test's outcome, or else how the run ended. Its output stays in the folder."""
    work, results = Path(tempfile.mkdtemp(dir=folder, prefix=f"{name}-{'probed' if added else 'alone'}-")), "results"
    command = [*PYTHON, PROGRAMS / "suite.py", work / results, str(_LEAST_SECONDS), name]
    if name == "sqlalchemy":
        tests = ["test/ext/asyncio", "test/base/test_concurrency.py"]
        command = [*PYTHON, "-m", "pytest", "--db=aiosqlite", f"--junitxml={work / results}", *tests]
    with (work / "output").open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=sqlalchemy_tests(folder) if name == "sqlalchemy" else work,
            env=os.environ | added,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        status = process.wait(_HANG_SECONDS)
    except subprocess.TimeoutExpired:
        return "hung"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    if status < 0 or not (work / results).exists():
        return f"ended with {status}"
    return (from_junit if name == "sqlalchemy" else json.loads)((work / results).read_text())


def from_junit(text):
    names = {"failure": "failed", "error": "failed", "skipped": "skipped"}
    return {
        f"{case.get('classname')}.{case.get('name')}": next((names[e.tag] for e in case if e.tag in names), "passed")
        for case in ElementTree.fromstring(text).iter("testcase")
    }


def sqlalchemy_tests(folder):
    """They are only in its source distribution."""
    source = Path(folder, f"sqlalchemy-{version('sqlalchemy')}")
    if not source.exists():
        wanted = ["--no-deps", "--no-binary=sqlalchemy", f"sqlalchemy=={version('sqlalchemy')}"]
        subprocess.run([*PYTHON, "-m", "pip", "download", "--quiet", f"--dest={folder}", *wanted], check=True)
        with tarfile.open(f"{source}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    return source


def compare(name, folder, seconds):
    """Print the differences, and return whether all is well."""
    alone = run_suite(name, folder, {})
    with Forcer(seconds) as forcer:
        probed = run_suite(name, folder, forcer.environment)
    if isinstance(alone, str) or isinstance(probed, str):
        endings = [ending if isinstance(ending, str) else "finished" for ending in (alone, probed)]
        print(f"{name}: alone it {endings[0]}, and with the probe it {endings[1]}", flush=True)
        return False
    different = sorted(test for test in alone.keys() | probed.keys() if alone.get(test) != probed.get(test))
    counts = ", ".join(f"{forcer.counts[kind]} {kind}" for kind in ("snapshots", "windows", "refused windows"))
    passed = list(alone.values()).count("passed")
    print(f"{name}: {len(alone)} tests, {passed} pass alone, {len(different)} differ; {counts}", flush=True)
    unknown = [test for test in different if f"`{test.rpartition('.')[2]}`" not in _DOCS.read_text()]
    for test in different:
        print(f"  {test}: {alone.get(test)} → {probed.get(test)}{' (not in the docs)' * (test in unknown)}", flush=True)
    return not unknown and passed > 0 and forcer.counts["snapshots"] > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--short", action="store_true", help="the part that CI runs")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each snapshot and window")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the suites' output there")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # In a background job the suites would inherit it ignored.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        names = options.suites or (SHORT if options.short else SUITES)
        outcomes = [compare(name, folder, options.seconds) for name in names]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
