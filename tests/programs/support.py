"""For the programs that tests run under stanch: they go on until the recording holds the evidence wanted."""

import os
import sqlite3
import sys
import time
from contextlib import closing

RECORDING = os.path.abspath("recording.db")
WATCHED = "STANCH_ADDRESS" in os.environ
DEADLINE_SECONDS = 100
kept = []


def count(kind):
    with closing(sqlite3.connect(RECORDING)) as database:
        return database.execute("SELECT count(*) FROM records WHERE kind = ?", (kind,)).fetchone()[0]


def steps(snapshots=3, seconds=3.0, pace=0.002):
    """Count up for so long, and until so many snapshots are recorded."""
    start = next_look = time.monotonic()
    for number in range(sys.maxsize):
        yield number
        time.sleep(pace)
        now = time.monotonic()
        if now - start > DEADLINE_SECONDS:
            raise TimeoutError("too few snapshots were taken")
        if now - start >= seconds and now >= next_look:
            next_look = now + 0.2
            if not WATCHED or not snapshots or count("snapshot") >= snapshots:
                return


def leak(snapshots=3, seconds=0.0):
    for number in steps(snapshots, seconds):
        kept.append(f"{number:2000}")


def is_traced():
    return WATCHED and sys.modules["stanch.probe.window"]._tracker is not None


def leak_until_traced():
    """Return inside an allocation window."""
    for number in steps(snapshots=100, seconds=0.0):
        kept.append(f"{number:2000}")
        if is_traced():
            return
