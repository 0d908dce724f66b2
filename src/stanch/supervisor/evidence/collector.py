"""Collect the snapshots and allocation captures that probes leave in the private folder."""

import contextlib
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from stanch.model import wire
from stanch.model.records import HeapNode, Snapshot, Stack
from stanch.recording.decode import decode
from stanch.supervisor.system import outside
from stanch.supervisor.system.limits import Limit

SNAPSHOT_DEADLINE_SECONDS = 300
_MOST_COPIES, _MOST_OVERDUE_COPIES = 3, 5
_OVERDUE_SECONDS = 5.0  # On a busy machine the first copies can last so long that later growth would go unseen.
_MOST_UNREAD_CAPTURES = 2  # They are read one at a time, and the diagnosis waits for them.
_COPY_BYTES_PER_BLOCK = 260  # The pages that reference counts dirty, and the walk's own tables.
_COPY_BASE_BYTES = 16 << 20
_SPARE_BYTES = 24 << 20
_STUCK_SECONDS = 2.0
_SIGKILL = 9
_POLL_SECONDS = 0.02
_READING_DEADLINE_SECONDS = 120
_READING_BYTES = 400 << 20
_LEAST_DISK_BYTES = 512 << 20
_NICENESS = 10
# With these, memray would ask a server for symbols, make a system call for each record that it dumps, and be probed.
_NOT_FOR_READER = ("DEBUGINFOD_URLS", "PYTHONUNBUFFERED", wire.ADDRESS_VARIABLE)


class Evidence:
    """Shared by the watchers of a tree, so that together they stay within the machine's means."""

    def __init__(self, folder: Path, limit: Limit) -> None:
        self._folder = folder
        self.limit = limit
        self._numbers = itertools.count()
        self._jobs: list[threading.Thread] = []
        self._reading = threading.Lock()
        self._finishing = threading.Event()
        self._abandoned = threading.Event()
        self._copies: set[int] = set()
        self._copied_at = 0.0
        self._unread: set[Path] = set()

    def new_path(self) -> Path:
        return self._folder / str(next(self._numbers))

    def has_memory_for_copy(self, python_blocks: float) -> bool:
        needed = (_COPY_BASE_BYTES + python_blocks * _COPY_BYTES_PER_BLOCK) * (1 + len(self._copies))
        return self._has_memory(needed + _SPARE_BYTES)

    def has_turn_for_copy(self) -> bool:
        is_overdue = time.monotonic() - self._copied_at >= _OVERDUE_SECONDS
        return len(self._copies) < (_MOST_OVERDUE_COPIES if is_overdue else _MOST_COPIES)

    def has_turn_for_window(self) -> bool:
        return len(self._unread) < _MOST_UNREAD_CAPTURES

    def has_disk_for_window(self) -> bool:
        return shutil.disk_usage(self._folder).free >= _LEAST_DISK_BYTES

    def collect_snapshot(
        self, path: Path, copy: int | None, seconds: float, pause_seconds: float, done: Callable[[Snapshot | str], None]
    ) -> None:
        def collect() -> None:
            if copy:
                self._await_copy(copy, path)
                self._copies.discard(copy)
            try:
                heap, reason = wire.decode(path.read_bytes())
            except (OSError, EOFError, ValueError):
                heap, reason = None, "the copy of the process did not finish"
            done(reason or Snapshot(seconds, tuple(map(HeapNode._make, heap[0])), heap[1], pause_seconds))
            path.unlink(missing_ok=True)

        if copy:
            self._copies.add(copy)
            self._copied_at = time.monotonic()
        self._start(collect)

    def collect_allocations(self, path: Path, working_folder: str, done: Callable[[list[Stack] | None], None]) -> None:
        def collect() -> None:
            with self._reading:
                while not self._has_memory(2 * _READING_BYTES) and not self._finishing.wait(1):
                    pass
                done(self._read_capture(path, working_folder))
            self._unread.discard(path)
            path.unlink(missing_ok=True)

        self._unread.add(path)
        self._start(collect)

    def wait(self) -> None:
        """Wait for all that is on its way."""
        self._finishing.set()
        for job in self._jobs:
            job.join()

    def abandon(self) -> None:
        """Make `wait` return soon, without what is still being collected."""
        self._abandoned.set()

    def _start(self, work: Callable[[], None]) -> None:
        job = threading.Thread(target=work, daemon=True)
        job.start()
        self._jobs = [*filter(threading.Thread.is_alive, self._jobs), job]

    def _has_memory(self, needed_bytes: float) -> bool:
        headroom = self.limit.headroom_bytes()
        return headroom is None or headroom >= needed_bytes

    def _await_copy(self, pid: int, path: Path) -> None:
        """Wait for a copy's file. End one that has inherited a held lock, or whose memory the program needs."""
        last_ran, cpu_seconds = time.monotonic(), None
        with contextlib.suppress(OSError):
            clock = outside.Blind(pid)
            while not path.exists():
                if cpu_seconds != (cpu_seconds := clock.cpu_seconds()):
                    last_ran = time.monotonic()
                is_stuck = time.monotonic() - last_ran > _STUCK_SECONDS
                if is_stuck or self._abandoned.is_set() or not self._has_memory(_SPARE_BYTES):
                    os.kill(pid, _SIGKILL)
                    return
                time.sleep(_POLL_SECONDS)

    def _read_capture(self, path: Path, working_folder: str) -> list[Stack] | None:
        environment = {name: value for name, value in os.environ.items() if name not in _NOT_FOR_READER}
        command = [sys.executable, "-m", "stanch.supervisor.captures.allocations", str(path), working_folder]
        quiet = subprocess.DEVNULL
        deadline = time.monotonic() + _READING_DEADLINE_SECONDS
        # The reader inherits this thread's mask, and so outlives a Ctrl-C. In a session of its own, Linux would give it
        # as much CPU time as the program, whatever its niceness.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with subprocess.Popen(
            command, cwd=self._folder, env=environment, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet
        ) as reader:
            with contextlib.suppress(psutil.Error):
                psutil.Process(reader.pid).nice(_NICENESS)
            while time.monotonic() < deadline and not self._abandoned.is_set():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output, _ = reader.communicate(timeout=0.2)
                    return None if reader.returncode else [decode(Stack, stack) for stack in json.loads(output)]
            reader.kill()
        return None
