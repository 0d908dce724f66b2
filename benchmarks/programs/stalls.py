"""stalls.py HEAP: leak inside a large process, beside a busy thread, and print the longest that either waited."""

import gc
import json
import sys
import threading
import time

if sys.argv[1] == "objects":
    import torch  # noqa: F401

    ballast = [[f"row {number}", [number + 0.5]] for number in range(250_000)]
else:
    ballast = [b"x" * (5000 + number % 2) for number in range(300_000)]
gc.freeze()  # Or the program's own collections would be its longest stalls.
kept, stalls = [], {"snapshot": 0.0, "window": 0.0}
end = time.monotonic() + 15


def work(leak):
    last, was_traced = time.monotonic(), False
    while last < end:
        if leak:
            kept.append(bytearray(2000))
            time.sleep(0.001)
        # `getprofile` would end the window.
        now, is_traced = time.monotonic(), vars(threading)["_profile_hook"] is not None
        kind = "window" if is_traced or was_traced else "snapshot"
        stalls[kind], last, was_traced = max(stalls[kind], now - last), now, is_traced


busy = threading.Thread(target=work, args=[False])
busy.start()
work(True)
busy.join()
print(json.dumps(stalls))
