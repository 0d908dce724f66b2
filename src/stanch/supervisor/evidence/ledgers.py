"""Have processes' blocks read, one process at a time, by a reader that stays only while it has work."""

import contextlib
import marshal
import subprocess
import threading
from pathlib import Path
from typing import Any

from stanch.model.ledger import NO_RIGHT, Row
from stanch.model.records import HeapNode
from stanch.supervisor.evidence import subprocesses
from stanch.supervisor.link import RefusedError
from stanch.supervisor.system import rights

_NICENESS = 5  # As the copy that waits for it.
_IDLE_SECONDS = 20.0  # Starting it again costs half a second of CPU time, and keeping it 60 MB.


class Ledgers:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.RLock()
        self._reader: subprocess.Popen[bytes] | None = None
        self._idle: threading.Timer | None = None
        self._is_closed = False

    def prepare(self) -> None:
        """Let the reader load while a copy is being walked."""
        if not self._reader:
            with self._lock, contextlib.suppress(OSError, EOFError):
                self._started()

    def take(
        self, image_pid: int, live_pid: int, smaps: Path, census: Path | None
    ) -> tuple[object, tuple[HeapNode, ...]]:
        """Return the weights of the census's objects, and a root for each other account."""
        with self._lock:
            try:
                reader = self._started()
                marshal.dump((image_pid, live_pid, str(smaps), str(census) if census else None), reader.stdin)
                reader.stdin.flush()
                ledger, reason = marshal.load(reader.stdout)
            except (OSError, EOFError, ValueError):
                self._stop()
                raise RefusedError("the reader of its memory ended") from None
        if reason:
            remedy = f". {rights.to_trace(live_pid)}".rstrip(".") if reason == NO_RIGHT else ""
            raise RefusedError(reason + remedy)
        return ledger[0], tuple(_root(Row(*row)) for row in ledger[1])

    def close(self) -> None:
        self._is_closed = True
        if reader := self._reader:
            reader.kill()
            if self._idle:
                self._idle.cancel()
            self._stop()

    def _started(self) -> Any:
        if self._is_closed:
            raise EOFError
        if self._idle:
            self._idle.cancel()
        self._idle = threading.Timer(_IDLE_SECONDS, self._stop)
        self._idle.daemon = True
        self._idle.start()
        self._reader = self._reader or subprocesses.start(["stanch.ledger"], self._folder, _NICENESS)
        return self._reader

    def _stop(self) -> None:
        with self._lock:
            reader, self._reader = self._reader, None
            if reader:
                with contextlib.suppress(OSError), reader:
                    reader.kill()


def _root(row: Row) -> HeapNode:
    node = HeapNode(-1, row.label, row.label, row.root, row.blocks, 0, row.bytes, row.blocks, 0, None, 0, 0, "")
    return node._replace(
        native_bytes=0 if row.is_python else row.bytes, released_bytes=row.released_bytes, classes=row.classes
    )
