"""shapes.py SHAPE: leak 2 MB/s inside a program of an extreme shape, and print the longest stall."""

import gc
import multiprocessing
import os
import sys
import threading
import time


def leak(seconds=25, pause=0.002):
    kept, longest, last = [], 0.0, time.monotonic()
    end = last + seconds
    while last < end:
        kept.append(bytearray(5000))
        time.sleep(pause)
        longest, last = max(longest, time.monotonic() - last), time.monotonic()
    return longest


def threads():
    for _ in range(500):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    return leak()


def workers():
    with multiprocessing.get_context("fork").Pool(64) as pool:
        return max(pool.starmap(leak, [(25, 0.02)] * 64, 1))


def deep_list():
    global ballast
    for _ in range(10**7):
        ballast = [ballast]
    return leak()


def large_dict():
    global ballast
    ballast = {f"key {number}": number + 0.5 for number in range(10**7)}
    return leak()


ballast = None
if __name__ == "__main__":
    gc.disable()
    print(globals()[sys.argv[1]](), flush=True)
    os._exit(0)
