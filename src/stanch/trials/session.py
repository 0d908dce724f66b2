"""One trial's process: give it orders, meter it between them, and keep it within its caps."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import psutil

from stanch.analysis.meters.curves import LEAST_DESCRIPTORS, LEAST_THREADS
from stanch.model import meters, wire
from stanch.model.errors import StanchError
from stanch.model.records import Ending, Frame, History, Sample
from stanch.recording.writer import Writer
from stanch.supervisor.evidence import stacks
from stanch.supervisor.evidence.investigator import Depth
from stanch.supervisor.link import RefusedError
from stanch.supervisor.system import outside
from stanch.supervisor.tree import Supervisor
from stanch.trials.workload import Workload

_GUARD_SECONDS = 0.03
_GUARD_ROUNDS_PER_SCAN = 20
_PATIENCE_SECONDS = 0.25
_LEAST_HEADROOM_BYTES = 64 << 20
_SETUP_SECONDS = 1800.0
_BATCH_SECONDS = 0.02
_BATCHES_PER_AGE = 150
_BATCHES_PER_STEP_COUNT = 20
_MOST_BYTES_PER_BATCH = 2e6  # A fast leak is paced, so that there is time to look at it before the cap.
_MOST_BYTES_PER_SECOND = 300e6
_NOTICED_BYTES, _WATCHED_BATCH_SECONDS, _LONGEST_WATCHED_SECONDS = 100_000, 0.01, 1.0
_PILES = {meters.THREADS: LEAST_THREADS, meters.DESCRIPTORS: LEAST_DESCRIPTORS}
_LOG_TAIL_BYTES = 4000
_LEAST_INPUTS_AHEAD = 64


@dataclass(frozen=True)
class Caps:
    trial_seconds: float = 45.0
    growth_bytes: int = 2_000_000_000


class EndedError(Exception):
    def __init__(self, ending: Ending, error: str | None = None) -> None:
        self.ending = ending
        self.error = error


class Session:
    def __init__(
        self, workload: Workload, writer: Writer, index: int, depth: Depth, caps: Caps, settings: Mapping[str, str]
    ) -> None:
        self._workload, self._writer, self._caps = workload, writer, caps
        self.supervisor = Supervisor(writer, depth, trial=index)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        python = workload.python
        try:
            self._process = subprocess.Popen(
                [python.command, "-m", "stanch.trials.runner"],
                env={"PYTHONHASHSEED": "0", **self.supervisor.environment(), **python.environment, **settings},
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
            )
        except OSError as error:
            self.supervisor.finish()
            raise StanchError(f"cannot start {python.command}: {error.strerror}") from None
        self._family = [psutil.Process(self._process.pid)]
        self._ending: Ending | None = None
        self._deadline = time.monotonic() + _SETUP_SECONDS
        self._start_bytes: float | None = None
        self._closed = threading.Event()
        self.is_near_cap = False
        self.progress: dict[str, Any] = {"steps": 0, "failures": 0, "inputs_taken": 0}
        self.stuck_at: tuple[Frame, ...] = ()
        self._running: tuple[Frame, ...] = ()
        self._started = 0.0
        self._first: Sample | None = None
        self._last: Sample | None = None
        self._bytes_per_step = 0.0
        threading.Thread(target=self._guard, daemon=True).start()
        self.watcher = self.supervisor.start_driven(self._process.pid)

    @property
    def steps(self) -> int:
        return int(self.progress["steps"])

    @property
    def seconds(self) -> float:
        """Since the first step ended."""
        return time.monotonic() - self._started if self._started else 0.0

    @property
    def has_piled_up(self) -> bool:
        """Tell whether there are many more threads or descriptors than after the first step."""
        first, last = (sample.meters if sample else {} for sample in (self._first, self._last))
        return any(last.get(name, 0) - first.get(name, 0) >= least for name, least in _PILES.items())

    def history(self) -> History:
        return self._writer.history(self.watcher.key)

    def order(self, name: str, *arguments: object, patience_seconds: float = _PATIENCE_SECONDS) -> dict[str, Any]:
        self._deadline = time.monotonic() + (_SETUP_SECONDS if name in ("load", "set_up") else self._caps.trial_seconds)
        with self._noticing_end():
            while not self.watcher.adopt_link():
                if self._process.poll() is not None:
                    raise EOFError
                time.sleep(0.002)
            answer, stack = self.watcher.ask(wire.ORDER, (name, *arguments), patience_seconds)
            self._running = stacks.python_frames(stack, self.watcher.working_folder)
            while answer is None:
                self.stuck_at = stacks.python_frames(stack, self.watcher.working_folder)
                answer, stack = self.watcher.ask(wire.ORDER, None, _PATIENCE_SECONDS)
        self._deadline = float("inf")
        if name == "set_up":
            self._start_bytes = self._family_bytes()
        if "error" in answer:
            raise EndedError("failed", answer["error"])
        return dict(answer)

    def feed(self, ahead: int = 0) -> bool:
        """Send more inputs, if they come from here. Return whether all have been sent."""
        spool = self._workload.spool
        if spool:
            spool.fill(self.progress["inputs_taken"] + max(ahead, _LEAST_INPUTS_AHEAD))
        return bool(spool and spool.is_complete)

    def advance(self, most_steps: int | None = None) -> None:
        """Run one batch of steps, and take a sample."""
        seconds = max(_BATCH_SECONDS, self.seconds / _BATCHES_PER_AGE)
        steps = 1 + self.steps // _BATCHES_PER_STEP_COUNT
        paced = 1 + int(_MOST_BYTES_PER_BATCH / max(self._bytes_per_step, 1.0))
        before, start = self._last, time.monotonic()
        count = min(steps, paced, most_steps or steps)
        # It is looked at halfway through, to see where it spends its time.
        self.progress = self.order("advance", count, seconds, self.feed(8 * count), patience_seconds=seconds / 2)
        after = self.sample()
        if before and (done := self.steps - before.meters[meters.STEPS]):
            gained = _resident(after) - _resident(before)
            self._bytes_per_step = (self._bytes_per_step + max(0.0, gained / done)) / 2
            least_seconds = self._bytes_per_step * done / _MOST_BYTES_PER_SECOND
            if paced < steps and count > 1:
                least_seconds = max(least_seconds, seconds)
            if self._is_awaiting_snapshots():
                least_seconds = max(least_seconds, _WATCHED_BATCH_SECONDS)
            time.sleep(max(0.0, min(least_seconds, 0.1) - (time.monotonic() - start)))

    def sample(self, extra: Mapping[str, float] | None = None) -> Sample:
        if not self._started:
            self._started = time.monotonic()
            self._start_bytes = self._family_bytes()
        values = {
            meters.STEPS: self.steps,
            meters.STEP_SECONDS: self.progress.get("step_seconds", 0.0),
            **(extra or {}),
        }
        with self._noticing_end():
            self._last = self.watcher.sample(values, self._running)
        self._first = self._first or self._last
        return self._last

    def read_meters(self) -> dict[str, float]:
        """Return the meters without recording them."""
        with self._noticing_end():
            return self.watcher.read()[0]

    def mapped_files(self) -> list[str]:
        """Return the paths of the process's libraries, on the systems that list them."""
        with self._noticing_end():
            return [mapping.path for mapping in getattr(self._family[0], "memory_maps", list)()]

    def output(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace")

    def close(self) -> int:
        """End every process of the trial, and return the first one's status."""
        self._closed.set()
        self._kill()
        status = self._process.wait()
        self.watcher.finish()
        self.supervisor.evidence.abandon()
        self.supervisor.finish()
        self._log.close()
        return status

    def _is_awaiting_snapshots(self) -> bool:
        """Quick steps could fill a cache before two snapshots had seen it grow."""
        snapshots = self.watcher.investigator.snapshots
        is_growing = self._bytes_per_step * self.steps >= _NOTICED_BYTES or self.has_piled_up
        return is_growing and snapshots.wants_more and snapshots.count < 2 and self.seconds < _LONGEST_WATCHED_SECONDS

    @contextlib.contextmanager
    def _noticing_end(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError, psutil.Error, RefusedError):
            raise EndedError(self._ending or "crashed") from None

    def _guard(self) -> None:
        rounds = 0
        while not self._closed.wait(_GUARD_SECONDS):
            if (rounds := rounds + 1) % _GUARD_ROUNDS_PER_SCAN == 0:
                self._find_family()
            headroom = self.supervisor.headroom_bytes
            grown = 0.0 if self._start_bytes is None else self._family_bytes() - self._start_bytes
            is_short = headroom is not None and headroom < max(_LEAST_HEADROOM_BYTES, grown / 4)
            self.is_near_cap = grown > 0.8 * self._caps.growth_bytes or (headroom is not None and headroom < grown)
            if grown > self._caps.growth_bytes or is_short or time.monotonic() > self._deadline:
                self._ending = "hung" if time.monotonic() > self._deadline else "memory"
                self._kill()
                return

    def _find_family(self) -> None:
        with contextlib.suppress(psutil.Error):
            self._family = [self._family[0], *self._family[0].children(recursive=True)]

    def _family_bytes(self) -> float:
        """Return the size of the largest process: a sum would count what forked workers share many times."""
        sizes = [0]
        for process in self._family:
            with contextlib.suppress(psutil.Error):
                sizes.append(0 if outside.is_copy(process.pid) else process.memory_info().rss)
        return max(sizes)

    def _kill(self) -> None:
        self._find_family()
        if sys.platform != "win32" and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        for process in self._family:
            with contextlib.suppress(psutil.Error):
                process.kill()


def _resident(sample: Sample) -> float:
    return max(sample.meters.get(meters.RESIDENT_BYTES, 0.0), sample.meters.get(meters.MALLOC_USED_BYTES, 0.0))
