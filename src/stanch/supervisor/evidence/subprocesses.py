"""Start one of stanch's readers as a process of its own."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from stanch.model import wire

# With these, memray would ask a server for symbols, make a system call for each record that it dumps, and be probed.
_NOT_INHERITED = ("DEBUGINFOD_URLS", "PYTHONUNBUFFERED", wire.ADDRESS_VARIABLE)
# Faulting fresh pages in for each array would cost as much as the work on it.
SETTINGS = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


def start(arguments: list[str], folder: Path, niceness: int) -> "subprocess.Popen[bytes]":
    """Run a module. Call this on a thread that need get no signals."""
    environment = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    # The reader inherits this thread's mask, and so outlives a Ctrl-C. In a session of its own, Linux would give it
    # as much CPU time as the program, whatever its niceness.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    reader = subprocess.Popen(
        [sys.executable, "-m", *arguments],
        cwd=folder,
        env=environment | SETTINGS,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    with contextlib.suppress(psutil.Error):
        psutil.Process(reader.pid).nice(max(niceness, os.nice(0)))
    return reader
