"""Collect the snapshots and allocation captures that probes leave in the private folder."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import psutil

from stanch.model import wire
from stanch.model.debug import describe_failure
from stanch.model.records import HeapNode, Snapshot, Stack
from stanch.recording.decode import decode
from stanch.supervisor.evidence import subprocesses
from stanch.supervisor.evidence.ledgers import Ledgers
from stanch.supervisor.link import RefusedError
from stanch.supervisor.system import outside
from stanch.supervisor.system.limits import Limit

SNAPSHOT_DEADLINE_SECONDS = 300
_MOST_COPIES, _MOST_OVERDUE_COPIES = 3, 5
OVERDUE_SECONDS = 5.0  # On a busy machine the first copies can last so long that later growth would go unseen.
_MOST_UNREAD_CAPTURES = 2  # They are read one at a time, and the diagnosis waits for them.
_COPY_BYTES_PER_BLOCK = 260  # The pages that reference counts dirty, and the walk's own tables.
_LEDGER_BYTES, _LEDGER_BYTES_PER_BLOCK = 100 << 20, 200  # The reader with its libraries, and its tables.
_COPY_BASE_BYTES = 16 << 20
_SPARE_BYTES = 24 << 20
_STUCK_SECONDS = 2.0
_SIGKILL = 9
_POLL_SECONDS = 0.02
_READING_DEADLINE_SECONDS = 120
_READING_BYTES = 400 << 20
_LEAST_DISK_BYTES = 512 << 20
_CAPTURE_NICENESS = 10

Described = tuple[Snapshot, dict[str, str]]
"""With each module's file, which is not recorded."""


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
        self._ledgers = Ledgers(folder)

    def new_path(self) -> Path:
        return self._folder / str(next(self._numbers))

    def has_memory_for_copy(self, python_blocks: float) -> bool:
        needed = (_COPY_BASE_BYTES + python_blocks * _COPY_BYTES_PER_BLOCK) * (1 + len(self._copies))
        return self._has_memory(needed + _SPARE_BYTES)

    def has_been_idle(self) -> bool:
        """A process that does not grow waits for this, so that it takes no turn from one that does."""
        return not self._copies and (not self._copied_at or time.monotonic() - self._copied_at >= OVERDUE_SECONDS / 2)

    def has_turn_for_copy(self, is_needy: bool = False) -> bool:
        """A needy process grows, and has too few snapshots to compare."""
        is_overdue = is_needy or time.monotonic() - self._copied_at >= OVERDUE_SECONDS
        return len(self._copies) < (_MOST_OVERDUE_COPIES if is_overdue else _MOST_COPIES)

    def has_turn_for_window(self) -> bool:
        return len(self._unread) < _MOST_UNREAD_CAPTURES

    def has_disk_for_window(self) -> bool:
        return shutil.disk_usage(self._folder).free >= _LEAST_DISK_BYTES

    def collect_snapshot(
        self,
        path: Path,
        pid: int,
        copy: int | None,
        seconds: float,
        pause_seconds: float,
        done: Callable[[Described | str], None],
        on_unseen: Callable[[str], None],
    ) -> None:
        def collect() -> None:
            try:
                snapshot = self._assemble(path, copy, pid, Snapshot(seconds, (), {}, pause_seconds), on_unseen)
            except Exception as error:
                snapshot = describe_failure(error)
            self._copies.discard(copy or 0)
            done(snapshot)
            for file in (path, *path.parent.glob(f"{path.name}.*")):
                file.unlink(missing_ok=True)

        if copy:
            self._copies.add(copy)
            self._copied_at = time.monotonic()
        self._start(collect)

    def collect_ledger(self, pid: int, now: Callable[[], float], done: Callable[[Described | str], None]) -> None:
        """Read a running process that has no probe."""

        def collect() -> None:
            try:
                accounts = self._ledgers.take(pid, pid, Path(f"/proc/{pid}/smaps"), None)[1]
                done((Snapshot(now(), accounts, {}, 0.0, is_ledger=True), {}))
            except RefusedError as reason:
                done(str(reason))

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

    def close(self) -> None:
        self._ledgers.close()

    def abandon(self) -> None:
        """Make `wait` return soon, without what is still being collected."""
        self._abandoned.set()
        self._ledgers.close()

    def _start(self, work: Callable[[], None]) -> None:
        job = threading.Thread(target=work, daemon=True)
        job.start()
        self._jobs = [*filter(threading.Thread.is_alive, self._jobs), job]

    def _has_memory(self, needed_bytes: float) -> bool:
        headroom = self.limit.headroom_bytes()
        return headroom is None or headroom >= needed_bytes

    def _assemble(
        self, path: Path, copy: int | None, pid: int, snapshot: Snapshot, on_unseen: Callable[[str], None]
    ) -> Described | str:
        census, accounts = path.with_suffix(".census"), None
        if copy:
            smaps = self._folder / f"{path.name}.smaps"
            smaps.touch()
            with contextlib.suppress(OSError):  # Now, since the process may have ended when its copy is read.
                smaps.write_bytes(Path(f"/proc/{pid}/smaps").read_bytes())
            if self._has_memory(_LEDGER_BYTES + _SPARE_BYTES):
                self._ledgers.prepare()
            if self._await_copy(copy, census, path) and census.exists():
                weights = None
                try:
                    if not self._has_memory(_LEDGER_BYTES + census.stat().st_size // 32 * _LEDGER_BYTES_PER_BLOCK):
                        raise RefusedError("too little memory was left to read the process safely")
                    weights, accounts = self._ledgers.take(copy, pid, smaps, census)
                except RefusedError as reason:
                    on_unseen(f"The owners of native memory, in some snapshots: {reason}.")
                census.unlink()  # The folder may be another user's, who could have put a link here.
                with census.open("xb") as file:
                    file.write(wire.encode(weights))
                    os.fchmod(file.fileno(), 0o644)
                census.replace(path.with_suffix(".weights"))
                self._await_copy(copy, path)
        try:
            heap, reason_given = wire.decode(path.read_bytes())
        except (OSError, EOFError, ValueError):
            return "the copy of the process did not finish"
        if reason_given:
            return str(reason_given)
        nodes = (*itertools.starmap(HeapNode, heap[0]), *(accounts or ()))
        return replace(snapshot, nodes=nodes, threads=heap[1], is_ledger=accounts is not None), heap[2]

    def _await_copy(self, pid: int, *paths: Path) -> bool:
        """Wait for one of a copy's files. End one that has inherited a held lock, or whose memory the program needs."""
        last_ran, cpu_seconds, worker = time.monotonic(), None, pid
        with contextlib.suppress(OSError):
            while not any(path.exists() for path in paths):
                worker = _child_of(pid) or pid if worker == pid else worker
                if cpu_seconds != (cpu_seconds := outside.Blind(worker).cpu_seconds()):
                    last_ran = time.monotonic()
                is_stuck = time.monotonic() - last_ran > _STUCK_SECONDS
                if is_stuck or self._abandoned.is_set() or not self._has_memory(_SPARE_BYTES):
                    os.kill(worker, _SIGKILL)
                    return False
                time.sleep(_POLL_SECONDS)
        return True

    def _read_capture(self, path: Path, working_folder: str) -> list[Stack] | None:
        deadline = time.monotonic() + _READING_DEADLINE_SECONDS
        arguments = ["stanch.supervisor.captures.allocations", str(path), working_folder]
        with subprocesses.start(arguments, self._folder, _CAPTURE_NICENESS) as reader:
            while time.monotonic() < deadline and not self._abandoned.is_set():
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output, _ = reader.communicate(timeout=0.2)
                    return None if reader.returncode else [decode(Stack, stack) for stack in json.loads(output)]
            reader.kill()
        return None


def _child_of(pid: int) -> int | None:
    with contextlib.suppress(psutil.Error, OSError):
        return next((child.pid for child in psutil.Process(pid).children()), None)
    return None
