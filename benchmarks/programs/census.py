"""census.py TOOL OBJECTS: describe a heap of torch and so many more objects, and print what that took."""

import gc
import json
import resource
import sys
import time

import torch  # noqa: F401


class Row:
    def __init__(self, number):
        self.name, self.values = f"row {number}", [number + 0.5]


def measure(tool):
    import guppy

    from stanch.probe.heap.capture import capture

    start, start_bytes = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if tool == "stanch":
        gc.disable()
        kept = []
        capture(kept)
    else:
        heap = guppy.hpy().heap()
        str(heap), str((heap & Row).byid[0].shpaths)
    gained = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start_bytes) * 1024
    print(json.dumps({"cpu_seconds": time.process_time() - start, "bytes": gained}), flush=True)


rows = [Row(number) for number in range(int(sys.argv[2]) // 4)]
measure(sys.argv[1])
