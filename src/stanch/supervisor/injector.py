"""Decide which processes of a tree get a probe that they did not start with."""

import contextlib
import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import psutil

from stanch.model import wire
from stanch.model.debug import describe_failure
from stanch.model.errors import StanchError
from stanch.recording.writer import Writer
from stanch.supervisor.shared_folder import SharedFolder
from stanch.supervisor.watcher import Watcher

_GRACE_SECONDS = 1.5  # A probe that starts with its process has connected by then, even on a busy machine.
_AT_ONCE = 4  # Loading the probe takes a process a tenth of a second of CPU time, and mostly waits for the GIL.
_LOST = "its PYTHONPATH was replaced or is ignored, so add to PYTHONPATH instead. The probe was not injected either: "


class Injector:
    """It does nothing until it is told to. Each process is tried once."""

    def __init__(self, writer: Writer, folder_for: Callable[[int], SharedFolder], stopping: threading.Event) -> None:
        self._writer, self._folder_for, self._stopping = writer, folder_for, stopping
        self._wants: Callable[[int, Watcher], bool] | None = None
        self._cause = ""
        self._unlinked_since: dict[Watcher, float] = {}
        self._tried: set[Watcher] = set()
        self._thread: threading.Thread | None = None

    def expect_probes(self, address: str) -> None:
        """Every Python should start with a probe. Inject into one that has lost it on the way, if it grows."""

        def has_lost_probe(pid: int, watcher: Watcher) -> bool:
            process = self._writer.history(watcher.key).process
            if process.probed or not process.has_grown:  # One that has had its probe is ending.
                return False
            with contextlib.suppress(psutil.Error, OSError):  # Another address is that of a stanch inside the program.
                return psutil.Process(pid).environ().get(wire.ADDRESS_VARIABLE, address) == address
            return True

        self._wants, self._cause = has_lost_probe, _LOST

    def inject_all(self, watchers: dict[int, Watcher], has_probe: Callable[[int], bool]) -> dict[int, StanchError]:
        """Inject into these now, and into those that come later. Return the refusals."""
        wanted = {pid: watcher for pid, watcher in watchers.items() if not has_probe(pid)}
        for watcher in wanted.values():  # Reading a heap from outside is wasted on a process that gets a probe.
            watcher.investigator.snapshots.not_before_seconds = math.inf
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            outcomes = dict(zip(wanted, pool.map(self._inject, wanted, wanted.values()), strict=True))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # After a Ctrl-C, the rest end when the supervisor stops.
            for snapshots in (watcher.investigator.snapshots for watcher in wanted.values()):
                if snapshots.not_before_seconds == math.inf:
                    snapshots.not_before_seconds = 0.0
        self._wants = lambda pid, _: not has_probe(pid)
        return {pid: refusal for pid, refusal in outcomes.items() if refusal}

    def look_over(self, watchers: dict[int, Watcher]) -> None:
        """Start on the next process that is due, unless one is under way."""
        if self._wants is None or (self._thread and self._thread.is_alive()):
            return
        self._tried &= set(watchers.values())
        unlinked = {
            pid: w for pid, w in watchers.items() if not (w.is_linked or w.finished.is_set() or w in self._tried)
        }
        self._unlinked_since = {w: self._unlinked_since.get(w, w.now()) for w in unlinked.values()}
        for pid, watcher in unlinked.items():
            if watcher.now() - self._unlinked_since[watcher] >= _GRACE_SECONDS and self._wants(pid, watcher):
                self._thread = threading.Thread(target=self._inject, args=(pid, watcher), daemon=True)
                self._thread.start()
                return

    def _inject(self, pid: int, watcher: Watcher) -> StanchError | None:
        from stanch.supervisor import inject  # Most runs never need it.

        def is_over() -> bool:
            return watcher.is_linked or watcher.finished.is_set() or self._stopping.is_set()

        self._tried.add(watcher)
        try:
            if not is_over():
                inject.inject(pid, self._folder_for, is_over)
            return None
        except inject.NotPythonError as error:
            return error
        except StanchError as error:
            refusal = error
        except Exception as error:
            refusal = StanchError(describe_failure(error, "injection"))
        if not is_over():
            name = self._writer.history(watcher.key).process.name
            watcher.note_unseen(f"A probe in {name}: {self._cause}{str(refusal).rstrip('.')}.")
        return refusal
