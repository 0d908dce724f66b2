"""Run the workload whose source is on stdin, with no stanch. Print its gain in resident memory, and its results."""

import array
import itertools
import json
import os
import random
import statistics
import sys
import time
import types
import zlib

WARM_UP_STEPS = 3
MOST_BYTES = 500e6
MOST_SECONDS = 30


def resident_bytes():
    with open("/proc/self/statm") as file:
        _, resident, shared = map(int, file.read().split()[:3])
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")


def main(path, most_steps):
    sys.path[0] = os.path.dirname(path)
    workload = sys.modules["workload"] = types.ModuleType("workload")
    exec(compile(sys.stdin.read(), path, "exec"), vars(workload))
    random.seed(0)
    for module, name in (("numpy.random", "seed"), ("torch", "manual_seed")):
        if module in sys.modules:
            getattr(sys.modules[module], name)(0)
    state = getattr(workload, "setup", lambda: None)()
    sizes, results = (array.array("q", bytes(8 * most_steps)) for _ in range(2))
    deadline = time.monotonic() + MOST_SECONDS
    for step, x in zip(range(most_steps), getattr(workload, "inputs", itertools.count)(), strict=False):
        results[step] = zlib.crc32(repr(workload.step(state, x)).encode())
        sizes[step] = resident_bytes()
        if sizes[step] - sizes[0] > MOST_BYTES or time.monotonic() > deadline:
            break
    gained = statistics.fmean(sizes[step // 2 : step + 1]) - sizes[WARM_UP_STEPS]
    print(json.dumps({"steps": step + 1, "gained": gained, "results": results[: step + 1].tolist()}), flush=True)
    getattr(workload, "teardown", id)(state)


main(sys.argv[1], int(sys.argv[2]))
