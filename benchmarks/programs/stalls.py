"""Leak inside a 1.5 GB process, beside a busy thread, and print the longest that either waited."""

import json
import threading
import time

ballast = [b"x" * (5000 + number % 2) for number in range(300_000)]
kept, stalls = [], {"snapshot": 0.0, "window": 0.0}
end = time.monotonic() + 15


def work(leak):
    last, was_traced = time.monotonic(), False
    while last < end:
        if leak:
            kept.append(bytearray(2000))
            time.sleep(0.001)
        now, is_traced = time.monotonic(), threading.getprofile() is not None
        kind = "window" if is_traced or was_traced else "snapshot"
        stalls[kind], last, was_traced = max(stalls[kind], now - last), now, is_traced


busy = threading.Thread(target=work, args=[False])
busy.start()
work(True)
busy.join()
print(json.dumps(stalls))
