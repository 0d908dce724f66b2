"""Keep a watcher on every process of a tree."""

import contextlib
import os
import shutil
import tempfile
import threading
import time
from dataclasses import replace
from pathlib import Path

import psutil

import stanch.probe
from stanch.model import wire
from stanch.recording.writer import Writer
from stanch.supervisor import link, remote
from stanch.supervisor.evidence.collector import Evidence
from stanch.supervisor.evidence.investigator import Depth
from stanch.supervisor.system import outside
from stanch.supervisor.system.drivers import Drivers
from stanch.supervisor.system.limits import Limit
from stanch.supervisor.watcher import Watcher

_ROUND_SECONDS, _LONGEST_ROUND_SECONDS, _ROUNDS_PER_AGE = 0.5, 2.0, 20
_SEARCH_TIME_SHARE = 0.001  # Finding a tree's processes means reading of all those on the machine.
_STOPPING_SECONDS = 3.0
_MOST_PROCESSES = 256
BOOT_FOLDER = Path(stanch.probe.__file__).with_name("boot")
_LONGEST_SOCKET_FOLDER = 70  # A Unix socket's whole path must fit in about 100 bytes.
_SIGKILL = 9


class Supervisor:
    def __init__(self, writer: Writer, depth: Depth, trial: int | None = None) -> None:
        self.writer = writer
        self.depth = depth
        self.trial = trial
        self.drivers = Drivers()
        parent = None if len(tempfile.gettempdir()) <= _LONGEST_SOCKET_FOLDER or os.name == "nt" else "/tmp"
        self._folder = Path(tempfile.mkdtemp(prefix="stanch-", dir=parent))
        self._listener = link.listen(self._folder)
        self._started = time.monotonic()
        self._watchers: dict[int, Watcher] = {}
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._root = 0
        self._limit = Limit(os.getpid())
        self._kills = 0
        self.evidence = Evidence(self._folder, self._limit)
        self.headroom_bytes: int | None = None

    @property
    def address(self) -> str:
        return str(self._listener.address)

    def now(self) -> float:
        return time.monotonic() - self._started

    def environment(self, step: str | None = None) -> dict[str, str]:
        """Return an environment in which every Python starts the probe."""
        path = os.pathsep.join(filter(None, [str(BOOT_FOLDER), os.environ.get("PYTHONPATH")]))
        added = {"PYTHONPATH": path, wire.ADDRESS_VARIABLE: self.address}
        return {**os.environ, **added, **({wire.STEP_VARIABLE: step} if step else {})}

    def start(self, pid: int) -> None:
        self._begin(pid, is_driven=False)
        remote.publish_address(pid, self.address)

    def start_driven(self, pid: int) -> Watcher:
        """Start, and leave it to the caller to sample the first process."""
        watcher = self._begin(pid, is_driven=True)
        if watcher is None:
            raise ProcessLookupError(pid)
        return watcher

    def has_children(self) -> bool:
        return any(pid != self._root and not watcher.finished.is_set() for pid, watcher in self._watchers.items())

    def is_watching(self) -> bool:
        return any(not watcher.finished.is_set() for watcher in self._watchers.values())

    def look_now(self, trace: bool) -> None:
        for watcher in self._watchers.values():
            watcher.investigator.look_now(trace)

    def stop_children(self) -> None:
        self._stop([watcher for pid, watcher in self._watchers.items() if pid != self._root])

    def note_exit(self, exit_status: int) -> None:
        out_of_memory = exit_status == -_SIGKILL and self._limit.kills() > self._kills
        self.writer.set_run(replace(self.writer.run, exit_status=exit_status, out_of_memory=out_of_memory))
        self.writer.commit()

    def finish(self) -> None:
        """Stop metering, and wait for the evidence that is on its way."""
        with self._lock:
            self._stopping.set()
        self.evidence.wait()  # Before hanging up, since a probe then ends its copies.
        self._stop(list(self._watchers.values()))
        self.evidence.wait()
        self.evidence.close()
        self.writer.commit()
        remote.withdraw_address(self._root, self.address)
        link.stop_listening(self._listener)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _stop(self, watchers: list[Watcher]) -> None:
        for watcher in watchers:
            watcher.stop()
        deadline = time.monotonic() + _STOPPING_SECONDS
        for watcher in watchers:
            watcher.finished.wait(max(0.0, deadline - time.monotonic()))

    def _begin(self, pid: int, is_driven: bool) -> Watcher | None:
        self._root = pid
        self._limit = self.evidence.limit = Limit(pid)
        self._kills = self._limit.kills()
        self.headroom_bytes = self._limit.headroom_bytes()
        self.writer.set_run(
            replace(self.writer.run, limit_bytes=self._limit.bytes or None, limit_source=self._limit.source)
        )
        watcher = self._watch(pid, is_driven)
        for work in (self._accept, self._keep_up):
            threading.Thread(target=work, daemon=True).start()
        return watcher

    def _watch(self, pid: int, is_driven: bool = False) -> Watcher | None:
        with self._lock:
            if self._stopping.is_set():
                return None
            watchers = {key: watcher for key, watcher in self._watchers.items() if not watcher.finished.is_set()}
            if pid not in watchers and len(watchers) < _MOST_PROCESSES:
                with contextlib.suppress(psutil.Error, OSError):
                    watchers[pid] = Watcher(self, pid, pid == self._root, is_driven)
            self._watchers = watchers
            return watchers.get(pid)

    def _accept(self) -> None:
        while not self._stopping.is_set():
            with contextlib.suppress(OSError, EOFError, ValueError):
                probe = link.Link(self._listener.accept())
                if probe.pid == remote.VISITOR:
                    threading.Thread(target=remote.host, args=(probe, self.writer, self.look_now), daemon=True).start()
                elif watcher := self._watch(probe.pid):
                    watcher.offer(probe)
                else:
                    probe.close()

    def _keep_up(self) -> None:
        """Save the recording, and find the processes that have no probe to announce them."""
        candidates: set[int] = set()
        newest_pid, search_due = None, 0.0
        while True:
            self.headroom_bytes = self._limit.headroom_bytes()
            aged = self.now() / _ROUNDS_PER_AGE if self.trial is None else 0.0  # A trial's guard needs the headroom.
            if self._stopping.wait(min(max(aged, _ROUND_SECONDS), _LONGEST_ROUND_SECONDS)):
                return
            self.writer.commit()
            if self.now() < search_due:
                continue
            earlier_pid, newest_pid = newest_pid, _newest_pid()
            if newest_pid is None or newest_pid != earlier_pid or candidates:
                start = time.thread_time()
                found = self._descendants() - self._watchers.keys()
                search_due = self.now() + min((time.thread_time() - start) / _SEARCH_TIME_SHARE, self.now() / 4)
                for pid in found & candidates:  # Only one that has outlived a round.
                    self._watch(pid)
                candidates = found - candidates

    def _descendants(self) -> set[int]:
        found = set()
        own = {os.getpid()}  # With `watch`, the supervisor is itself one of the children.
        with contextlib.suppress(psutil.Error, OSError):
            for child in psutil.Process(self._root).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if child.pid in own or (child.pid != self._root and child.ppid() in own):
                        own.add(child.pid)
                    elif child.status() != psutil.STATUS_ZOMBIE and not outside.is_copy(child.pid):
                        found.add(child.pid)
        return found


def _newest_pid() -> str | None:
    try:
        return Path("/proc/loadavg").read_text().split()[-1]
    except OSError:
        return None
