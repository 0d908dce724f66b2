"""Keep a watcher on every process of a tree."""

import contextlib
import os
import shutil
import sys
import tempfile
import threading
import time
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from typing import Any

import psutil

import stanch.probe
from stanch.model import wire
from stanch.model.debug import describe_failure
from stanch.model.errors import StanchError
from stanch.recording.writer import Writer
from stanch.supervisor import link, remote
from stanch.supervisor.evidence.collector import Evidence
from stanch.supervisor.evidence.investigator import Depth
from stanch.supervisor.injector import Injector
from stanch.supervisor.shared_folder import SharedFolder
from stanch.supervisor.system import endings, namespaces, outside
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
_MOST_DEATHS_TOLD = 5  # Workers that keep dying all die the same way.
_MOMENT_SECONDS = 0.5  # A child that fails sooner is a command, and its parent deals with that.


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
        self._has_begun = threading.Event()
        self._root = 0
        self._limit = Limit(os.getpid())
        self._kills = 0
        self.evidence = Evidence(self._folder, self._limit)
        self.headroom_bytes: int | None = None
        self.injector = Injector(writer, self.shared_folder, self._stopping)
        self._shared: dict[tuple[int, ...], SharedFolder] = {}
        self._is_attached = False
        self._deaths = 0
        self._ending_threads: list[threading.Thread] = []

    @property
    def address(self) -> str:
        return str(self._listener.address)

    def now(self) -> float:
        return time.monotonic() - self._started

    def environment(self, step: str | None = None) -> dict[str, str]:
        """Return an environment in which every Python starts the probe."""
        path = os.pathsep.join(filter(None, [str(BOOT_FOLDER), os.environ.get("PYTHONPATH")]))
        # A program that root starts may become another user, as under `gunicorn --user`.
        is_shared = self.trial is None and link.can_admit_others()
        address = self.address
        with contextlib.suppress(StanchError):
            address = self.shared_folder(os.getpid()).address if is_shared else address
        added = {"PYTHONPATH": path, wire.ADDRESS_VARIABLE: address}
        if self.trial is None:
            self.injector.expect_probes(address)
        # macOS aborts the fork of a process with a thread, such as the probe's, when that first uses a system class.
        defaults = {"OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES"} if sys.platform == "darwin" else {}
        return {**defaults, **os.environ, **added, **({wire.STEP_VARIABLE: step} if step else {})}

    def start(self, pid: int) -> None:
        self._begin(pid, is_driven=False)
        remote.publish_address(pid, self.address)

    def attach(self, pid: int) -> dict[int, Watcher]:
        """Start on a tree that is already running, and return its watchers."""
        self._is_attached = True
        self.start(pid)
        for child in sorted(self._descendants()):
            self._watch(child)
        return self._watchers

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
        for thread in self._ending_threads:
            thread.join(_MOMENT_SECONDS / 10)  # One whose process has ended is done by now, or nearly.
        self.writer.commit()
        remote.withdraw_address(self._root, self.address)
        link.stop_listening(self._listener)
        for shared in self._shared.values():
            shared.remove()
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
        self._has_begun.set()
        for work in (partial(self._accept, self._listener), self._keep_up):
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
                    if self.trial is None and (pid != self._root or self._is_attached):
                        thread = threading.Thread(target=self._note_ending, args=(pid, watchers[pid]), daemon=True)
                        thread.start()
                        self._ending_threads = [*filter(threading.Thread.is_alive, self._ending_threads), thread]
            self._watchers = watchers
            return watchers.get(pid)

    def _note_ending(self, pid: int, watcher: Watcher) -> None:
        started, kills = self.now(), self._limit.kills()
        status = endings.await_status(pid, watcher.finished)
        if status is None and self._stopping.is_set():
            return
        if pid == self._root:
            if status is not None:
                self.note_exit(status)
            return
        watcher.update(exit_status=status)
        is_out_of_memory = status in (None, -_SIGKILL) and self._limit.kills() > kills
        if status is not None:
            how = endings.describe(status) if status < 0 or self.now() - started > _MOMENT_SECONDS else None
        else:  # Under `run` most children simply finish.
            how = "it ended, and this system does not say how" if self._is_attached or is_out_of_memory else None
        self._deaths += bool(how)
        if how and self._deaths <= _MOST_DEATHS_TOLD:
            name = self.writer.history(watcher.key).process.name
            cause = ", and a process was killed for running out of memory" * is_out_of_memory
            watcher.note_unseen(f"{name} (pid {pid}) after {self.now():.0f} s: {how}{cause}.")
        elif how and self._deaths == _MOST_DEATHS_TOLD + 1:
            watcher.note_unseen(f"More processes died after these {_MOST_DEATHS_TOLD}.")

    def shared_folder(self, pid: int) -> SharedFolder:
        with self._lock:
            if self._stopping.is_set():
                raise StanchError("stanch has detached")
            if (view := namespaces.view(pid)) not in self._shared:
                shared = self._shared[view] = SharedFolder(pid)
                threading.Thread(target=self._accept, args=(shared.listener, shared), daemon=True).start()
            return self._shared[view]

    def _accept(self, listener: Listener, shared: SharedFolder | None = None) -> None:
        self._has_begun.wait()
        while not self._stopping.is_set():
            with contextlib.suppress(OSError):
                threading.Thread(target=self._greet, args=(listener.accept(), shared), daemon=True).start()

    def _greet(self, connection: "Connection[Any, Any]", shared: SharedFolder | None) -> None:
        try:
            if shared and not self._may_connect(link.peer_of(connection)):
                raise EOFError
            probe = link.Link(connection, shared)
            if probe.pid == remote.VISITOR:
                remote.host(probe, self.writer, self.look_now)
            elif watcher := self._watch(probe.pid):
                watcher.offer(probe)
                return
        except (OSError, EOFError, psutil.Error):
            pass  # It has gone, or has no business here.
        except Exception as error:
            describe_failure(error, "greeting a probe")
        connection.close()

    def _may_connect(self, peer: link.Peer | None) -> bool:
        """Another user's process must be one of the tree."""
        if peer is None or peer.user == namespaces.user(os.getpid()) or peer.pid in self._watchers:
            return True
        return peer.pid > 0 and any(parent.pid in self._watchers for parent in psutil.Process(peer.pid).parents())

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
            self.injector.look_over(self._watchers)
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
                    if child.pid in own or child.ppid() in own or _is_sidecar(child):
                        own.add(child.pid)
                    elif child.status() != psutil.STATUS_ZOMBIE and not outside.is_copy(child.pid):
                        found.add(child.pid)
        return found


def _is_sidecar(process: psutil.Process) -> bool:
    try:
        return any(wire.SIDECAR_MODULE in word for word in process.cmdline()[2:3])
    except psutil.AccessDenied:
        return False


def _newest_pid() -> str | None:
    try:
        return Path("/proc/loadavg").read_text().split()[-1].lstrip("0") or None  # gVisor always gives 0.
    except OSError:
        return None
