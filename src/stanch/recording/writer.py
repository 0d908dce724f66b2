"""Write a recording so that it is whole at every moment, and stays small however long the run."""

import json
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from stanch.model import meters
from stanch.model.errors import StanchError
from stanch.model.records import History, PeakLook, Process, Record, Recording, Run, Sample, Snapshot, Stacks
from stanch.recording import layout

MOST_SAMPLES = 3000
_NEWEST_SAMPLES_KEPT = 500
_OLDER_SAMPLES_KEPT = 1500
MOST_SNAPSHOTS = 8
_MOST_STACKS_PER_KIND = 4
_MOST_PEAK_LOOKS = 4  # Each is higher than the one before.
MOST_ENDED_PROCESSES = 128


@dataclass
class _Rows:
    """One process's records, by row id."""

    process_row: int
    process: Process
    samples: dict[int, Sample] = field(default_factory=dict)
    snapshots: dict[int, Snapshot] = field(default_factory=dict)
    stacks: dict[int, Stacks] = field(default_factory=dict)
    peak_looks: dict[int, PeakLook] = field(default_factory=dict)

    def history(self) -> History:
        snapshots = sorted(self.snapshots.values(), key=lambda snapshot: snapshot.seconds)
        stacks, looks = tuple(self.stacks.values()), tuple(self.peak_looks.values())
        return History(self.process, tuple(self.samples.values()), tuple(snapshots), stacks, looks)


class Writer:
    """Thread-safe. It keeps what it wrote in memory too, so a full disk costs the file and not the diagnosis."""

    def __init__(self, path: Path | None, run: Run) -> None:
        self._lock = threading.Lock()
        self._last_row = 0
        self._processes: dict[int, _Rows] = {}
        self._ended: list[int] = []
        self.run = run
        self.failure: str | None = None
        self._path = path
        self._database = _create(path) if path else None
        self._run_row = self._put(layout.NO_PROCESS, layout.RUN, run)
        self.commit()

    def set_run(self, run: Run) -> None:
        with self._lock:
            self.run = run
            self._put(layout.NO_PROCESS, layout.RUN, run, self._run_row)

    def add_process(self, process: Process) -> int:
        with self._lock:
            key = self._last_row + 1
            self._processes[key] = _Rows(self._put(key, layout.PROCESS, process), process)
            return key

    def set_process(self, key: int, process: Process) -> None:
        with self._lock:
            if rows := self._processes.get(key):
                rows.process = process
                self._put(key, layout.PROCESS, process, rows.process_row)

    def end_process(self, key: int) -> None:
        """Past the limit, forget the ended process with the least evidence."""
        with self._lock:
            self._ended.append(key)
            if len(self._ended) > MOST_ENDED_PROCESSES:
                least = min(self._ended, key=self._weight)
                self._ended.remove(least)
                rows = self._processes.pop(least)
                self._delete([rows.process_row, *rows.samples, *rows.snapshots, *rows.stacks, *rows.peak_looks])

    def add(self, key: int, record: Record) -> None:
        with self._lock:
            rows = self._processes.get(key)
            if rows is None:
                return
            if isinstance(record, Sample):
                rows.samples[self._put(key, layout.SAMPLE, record)] = record
                self._delete([row for row in _surplus_samples(rows.samples) if rows.samples.pop(row)])
            elif isinstance(record, Snapshot):
                rows.snapshots[self._put(key, layout.SNAPSHOT, record)] = record
                self._delete([row for row in _surplus_snapshots(rows.snapshots) if rows.snapshots.pop(row)])
            elif isinstance(record, PeakLook):
                rows.peak_looks[self._put(key, layout.PEAK, record)] = record
                self._delete([row for row in list(rows.peak_looks)[:-_MOST_PEAK_LOOKS] if rows.peak_looks.pop(row)])
            else:
                rows.stacks[self._put(key, layout.STACKS, record)] = record
                alike = [row for row, stacks in rows.stacks.items() if stacks.kind == record.kind]
                self._delete([row for row in alike[1 : 1 - _MOST_STACKS_PER_KIND] if rows.stacks.pop(row)])

    def add_all(self, histories: Iterable[History]) -> None:
        for history in histories:
            key = self.add_process(history.process)
            records: list[Record] = [*history.samples, *history.snapshots, *history.stacks, *history.peak_looks]
            for record in records:
                self.add(key, record)

    def history(self, key: int) -> History:
        with self._lock:
            return self._processes[key].history()

    def recording(self) -> Recording:
        with self._lock:
            return Recording(self.run, tuple(rows.history() for rows in self._processes.values()))

    def commit(self) -> None:
        with self._lock, self._surviving_failure():
            if self._database:
                self._database.commit()

    def close(self) -> None:
        self.commit()
        with self._lock, self._surviving_failure():
            if self._database:
                self._database.close()
                self._database = None

    def discard(self) -> None:
        """Remove the file of a run that did not start."""
        self.close()
        if self._path:
            self._path.unlink(missing_ok=True)

    def _weight(self, key: int) -> tuple[bool, int, int]:
        rows = self._processes[key]
        return rows.process.is_root, len(rows.snapshots), len(rows.samples)

    def _put(self, key: int, kind: str, record: object, row: int | None = None) -> int:
        if row is None:
            row = self._last_row = self._last_row + 1
        if self._database:
            body = json.dumps(record, default=vars, separators=(",", ":")).encode()
            body = zlib.compress(body, 1) if kind in layout.COMPRESSED else body
            with self._surviving_failure():
                self._database.execute("REPLACE INTO records VALUES (?, ?, ?, ?)", (row, key, kind, body))
        return row

    def _delete(self, rows: list[int]) -> None:
        if rows and self._database:
            with self._surviving_failure():
                self._database.executemany("DELETE FROM records WHERE id = ?", [(row,) for row in rows])

    @contextmanager
    def _surviving_failure(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            self.failure = str(error)
            if self._database:
                self._database.close()
            self._database = None


def _create(path: Path) -> sqlite3.Connection:
    try:
        path.touch(exist_ok=False)
        database = sqlite3.connect(path, check_same_thread=False)
        database.executescript(
            f"PRAGMA synchronous = OFF; BEGIN; PRAGMA application_id = {layout.APPLICATION_ID};"
            f"PRAGMA user_version = {layout.FORMAT_VERSION}; {layout.TABLE}; COMMIT;"
        )
    except FileExistsError:
        raise StanchError(f"{path} already exists. Remove it, or name another file with --output.") from None
    except OSError as error:
        raise StanchError(f"cannot write the recording {path}: {error.strerror}") from None
    except sqlite3.Error as error:
        raise StanchError(f"cannot write the recording {path}: {error}") from None
    return database


def _surplus_samples(samples: dict[int, Sample]) -> list[int]:
    """Keep the newest, the peak, and a sample from each equal stretch of the time before them."""
    if len(samples) <= MOST_SAMPLES:
        return []
    older = list(samples.items())[:-_NEWEST_SAMPLES_KEPT]
    start = older[0][1].seconds
    stretch = (older[-1][1].seconds - start) / _OLDER_SAMPLES_KEPT or 1.0
    kept = {int((sample.seconds - start) / stretch): row for row, sample in reversed(older)}
    highest = max(older, key=lambda item: item[1].meters.get(meters.RESIDENT_BYTES, 0))[0]
    return list({row for row, _ in older} - {*kept.values(), highest})


def _surplus_snapshots(snapshots: dict[int, Snapshot]) -> list[int]:
    """Drop the one whose neighbours are closest together."""
    if len(snapshots) <= MOST_SNAPSHOTS:
        return []
    rows = sorted(snapshots, key=lambda row: snapshots[row].seconds)
    gaps = {rows[i]: snapshots[rows[i + 1]].seconds - snapshots[rows[i - 1]].seconds for i in range(1, len(rows) - 1)}
    return [min(gaps, key=gaps.__getitem__)]
