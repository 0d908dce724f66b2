"""Read a recording, which may come from anyone."""

import json
import sqlite3
import zlib
from collections import defaultdict
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import Any

from stanch.model.errors import StanchError
from stanch.model.records import History, PeakLook, Process, Recording, Run, Sample, Snapshot, Stacks
from stanch.recording import layout, migrations
from stanch.recording.decode import decode

MOST_FILE_BYTES = 1 << 30
MOST_EXPANDED_BYTES = 1 << 30
_MOST_RECORD_BYTES = 64 << 20
_DEEPEST_PATH = 64
_KINDS: dict[str, type] = {
    layout.RUN: Run,
    layout.PROCESS: Process,
    layout.SAMPLE: Sample,
    layout.SNAPSHOT: Snapshot,
    layout.STACKS: Stacks,
    layout.PEAK: PeakLook,
}


def read(path: Path) -> Recording:
    try:
        with path.open("rb") as file:
            if file.seek(0, 2) > MOST_FILE_BYTES:
                raise StanchError(f"{path} is larger than the {MOST_FILE_BYTES >> 30} GiB that a recording can be")
        # Not read-only: a writer that was killed in a commit leaves a journal, which SQLite must roll back.
        with closing(sqlite3.connect(path.resolve().as_uri() + "?mode=rw", uri=True)) as database:
            version = _check_format(database, path)
            rows = database.execute("SELECT process, kind, body FROM records ORDER BY id").fetchall()
        return migrations.upgrade(_assemble(rows), version)
    except OSError as error:
        raise StanchError(f"cannot read {path}: {error.strerror}") from None
    except (sqlite3.Error, zlib.error, ValueError, TypeError, LookupError, RecursionError) as error:
        raise StanchError(f"{path} is damaged, or is not a stanch recording ({error})") from None


def _check_format(database: sqlite3.Connection, path: Path) -> int:
    if database.execute("PRAGMA application_id").fetchone() != (layout.APPLICATION_ID,):
        raise StanchError(f"{path} is not a stanch recording")
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > layout.FORMAT_VERSION:
        raise StanchError(
            f"{path} has format {version}, and this stanch reads up to {layout.FORMAT_VERSION}. Upgrade stanch."
        )
    # Anything else, such as a view or a generated column, could make the query run without end.
    if database.execute("SELECT sql FROM sqlite_master").fetchall() != [(layout.TABLE,)]:
        raise ValueError("unexpected tables")
    return int(version)


def _assemble(rows: list[tuple[int, str, bytes]]) -> Recording:
    records: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    # Before any is parsed, which is a hundred times slower.
    if any(size > MOST_EXPANDED_BYTES for size in accumulate(len(_expand(kind, body)) for _, kind, body in rows)):
        raise ValueError(f"it expands to more than {MOST_EXPANDED_BYTES >> 30} GiB")
    for process, kind, body in rows:
        records[process][kind].append(decode(_KINDS[kind], json.loads(_expand(kind, body))))
    (run,) = records.pop(layout.NO_PROCESS)[layout.RUN]
    return Recording(run, tuple(map(_history, records.values())))


def _expand(kind: str, body: bytes) -> bytes:
    text = zlib.decompressobj().decompress(body, _MOST_RECORD_BYTES) if kind in layout.COMPRESSED else body
    if len(text) >= _MOST_RECORD_BYTES:
        raise ValueError(f"a record has more than {_MOST_RECORD_BYTES >> 20} MiB")
    return text


def _history(records: dict[str, list[Any]]) -> History:
    (process,) = records[layout.PROCESS]
    samples, snapshots = (sorted(records[kind], key=lambda r: r.seconds) for kind in (layout.SAMPLE, layout.SNAPSHOT))
    for snapshot in snapshots:
        depths = {-1: 0}
        for index, node in enumerate(snapshot.nodes):
            depths[index] = depths[node.parent] + 1
        if max(depths.values()) > _DEEPEST_PATH:
            raise ValueError("a heap path is too deep")
    return History(
        process, tuple(samples), tuple(snapshots), tuple(records[layout.STACKS]), tuple(records[layout.PEAK])
    )
