"""False alarms."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import stanch
from benchmarks.common import PROGRAMS, PYTHON, STANCH, diagnosis, loop_environment, run, show, start
from benchmarks.programs.ordinary import NAMES


def ordinary():
    """Ordinary programs: the verdict, and whether the output is as without stanch"""
    for name in NAMES:
        alone = run([*PYTHON, PROGRAMS / "ordinary.py", name])
        watched = run([*STANCH, "run", "--json", "diagnosis.json", PROGRAMS / "ordinary.py", name])
        holder = next((finding["holder"] for finding in diagnosis()["findings"]), "")
        show(name, f"{diagnosis()['verdict']:13}same output: {alone.stdout == watched.stdout}  {holder}")


def steady_steps():
    """`assert_no_leak` 200 times on steady steps, four at once beside a busy core"""
    steps = [
        lambda n: time.sleep(0.001),
        lambda n: (json.loads(json.dumps({"n": n, "text": "x" * (n % 500)})), time.sleep(0.0005)),
        lambda n: (bytearray(100_000 + n % 7 * 50_000), time.sleep(0.001)),
        lambda n: sorted(map(str, range(n % 3000))),
    ]

    def passes(number):
        try:
            return bool(stanch.assert_no_leak(steps[number % len(steps)]))
        except AssertionError as error:
            print(error)
            return False

    busy = start([*PYTHON, "-c", "while True: pass"])
    try:
        with ThreadPoolExecutor(4) as pool:
            show("passed", f"{sum(pool.map(passes, range(200)))} of 200")
    finally:
        busy.kill()


def itself():
    """stanch watching stanch"""
    command = [*STANCH, "run", "--json", "diagnosis.json", "-m", "stanch", "run", PROGRAMS / "loop.py"]
    run(command, loop_environment("python", 40))
    show("verdict", diagnosis()["verdict"])


SECTIONS = [ordinary, steady_steps, itself]
