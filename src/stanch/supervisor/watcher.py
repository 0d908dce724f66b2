"""Meter one process, on a thread of its own."""

import contextlib
import os
import random
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import psutil

from stanch.model import meters, wire
from stanch.model.records import Frame, PeakLook, Process, Record, Sample
from stanch.recording.writer import Writer
from stanch.supervisor import plugins
from stanch.supervisor.evidence import deaths, stacks
from stanch.supervisor.evidence.collector import Evidence
from stanch.supervisor.evidence.investigator import Depth, Investigator
from stanch.supervisor.link import Link, RefusedError
from stanch.supervisor.system import outside
from stanch.supervisor.system.drivers import Drivers

_FIRST_TICK_SECONDS = 0.04
_LONGEST_TICK_SECONDS = 1.0
_TICKS_PER_AGE = 150  # A run that has lasted longer needs samples less often.
_CALM_TICKS_PER_AGE = 50
_TICK_SPREAD = 0.8, 1.2
_COPY_ON_WRITE_SECONDS = 2.0
_LATE_ANSWER_SECONDS = 0.1
_PEAK_POLL_SECONDS = 0.1  # Memory fills at a few GB a second at most.
_PROBE_SECONDS = 1.0
# Elsewhere than on Linux, the heap is walked in place.
_DISTURBING = {wire.OPEN_WINDOW, wire.CLOSE_WINDOW} | (set() if sys.platform == "linux" else {wire.SNAPSHOT})
_DEVICE_SAMPLE_SECONDS = 0.5  # A program that runs out of device memory waits only briefly for its snapshot.
_ACTIVITIES = {
    wire.SNAPSHOT: "a heap snapshot",
    **dict.fromkeys((wire.OPEN_WINDOW, wire.CLOSE_WINDOW), "an allocation window"),
}

# The probe may spend this share of the program's CPU time, and of the clock's, on samples.
_CPU_SHARE = 0.005
_IDLE_SHARE = 0.0003
_INTERESTED_SHARE = 0.02
_OPENING_SECONDS = 0.01
_YOUNG_SECONDS, _YOUNG_SHARE = 15.0, 0.0015  # A short run, even a mostly idle one, needs enough samples too.


class Shared(Protocol):
    """What the watchers of one tree have in common."""

    writer: Writer
    depth: Depth
    trial: int | None
    evidence: Evidence
    drivers: Drivers
    headroom_bytes: int | None

    def now(self) -> float: ...


class Watcher:
    def __init__(self, supervisor: Shared, pid: int, is_root: bool, is_driven: bool) -> None:
        """A driven watcher has no thread: its owner calls `adopt_link`, `sample` and `finish`."""
        self._supervisor = supervisor
        self._writer = supervisor.writer
        self.now = supervisor.now
        self.pid, self._started = pid, self.now()
        self.outside = outside.of(pid)
        self.working_folder = os.getcwd()
        self._process = Process(pid, self._writer.run.program, is_root, supervisor.trial, unseen=self.outside.unseen)
        self.key = self._writer.add_process(self._process)
        depth = supervisor.depth if is_driven else replace(supervisor.depth, sensitivity=1.0)
        self.investigator = Investigator(self, supervisor.evidence, depth)
        self._is_driven = is_driven
        self._link: Link | None = None
        self._offered: Link | None = None
        self._stopping = threading.Event()
        self.finished = threading.Event()
        self._updating = threading.Lock()
        self._probe_cpu_seconds = self._cpu_seconds = self._budgeted_at = 0.0
        self._budget_seconds = _OPENING_SECONDS
        self._was_last_sample = False
        self._activity: str | None = None
        self._device_due = float("inf")
        if not is_driven:
            threading.Thread(target=self._run, daemon=True).start()

    @property
    def is_linked(self) -> bool:
        return self._link is not None

    @property
    def expects_probe(self) -> bool:
        """It is young enough that one may yet connect, or it has had one and is ending."""
        return self._process.probed or self.now() - self._started < _PROBE_SECONDS

    @property
    def is_forked(self) -> bool:
        return self._process.forked

    def offer(self, link: Link) -> None:
        """Hand over a probe's connection. After an `exec`, it replaces the earlier one."""
        self._offered = link

    def stop(self) -> None:
        self._stopping.set()

    def record(self, record: Record) -> None:
        self._writer.add(self.key, record)
        if isinstance(record, PeakLook):  # The next moment may kill stanch with the program.
            self._writer.commit()

    def update(self, **changes: Any) -> None:
        with self._updating:
            self._process = replace(self._process, **changes)
            self._writer.set_process(self.key, self._process)

    def note_unseen(self, note: str) -> None:
        if note not in self._process.unseen:
            self.update(unseen=(*self._process.unseen, note))

    def new_path(self) -> Path:
        """Return where the probe can leave a file."""
        path = self._supervisor.evidence.new_path()
        return self._link.reachable(path) if self._link else path

    def ask(self, request: int, *arguments: object) -> Any:
        """Ask the probe. While it cannot get the GIL, go on metering from outside."""
        if self._link is None:
            raise EOFError
        self._link.send(request, *arguments)
        self._activity = _ACTIVITIES.get(request)
        self._was_last_sample &= request == wire.SAMPLE
        while not self._link.has_answer(_LATE_ANSWER_SECONDS):
            if self._stopping.is_set() and request != wire.CLOSE_WINDOW:
                raise EOFError
            if not self._is_driven:
                self._record_sample(self._read_outside(), is_disturbed=request in _DISTURBING)
        answer = self._link.receive()
        self._activity = None
        return answer

    def adopt_link(self) -> bool:
        """Start using a connection that has been offered. Return whether there is one in use."""
        link, self._offered = self._offered, None
        if link:
            self._drop_link()
            self._link, self._probe_cpu_seconds = link, 0.0
            self.update(probed=True, forked=link.forked)
            self._identify()
            plugins.introduce(self)
            if link.forked:  # Copy-on-write cannot be read while a snapshot's copy lives, so it goes first.
                self.investigator.snapshots.not_before_seconds = self.now() + _COPY_ON_WRITE_SECONDS
        return self.is_linked

    def read(self) -> tuple[dict[str, float], tuple[Frame, ...]]:
        """Return every meter, and where the program is running."""
        asked_at = self.now()
        try:
            values, main, other = self.ask(wire.SAMPLE)
        except RefusedError as reason:
            self.note_unseen(f"Some samples: {reason}.")
            return self._read_outside(), ()
        if meters.total(values, meters.DEVICE_LIVE_PREFIX) is not None:
            self._device_due = time.monotonic() + _DEVICE_SAMPLE_SECONDS
        values[meters.ANSWER_SECONDS] = round(self.now() - asked_at, 3)
        self._charge(values[meters.PROBE_CPU_SECONDS])
        main_stack = stacks.python_frames(main, self.working_folder)
        running = stacks.python_frames(other, self.working_folder) or main_stack
        return values | stacks.as_meters(main_stack) | self._read_outside(), running

    def sample(self, extra: dict[str, float], running: tuple[Frame, ...] | None = None) -> Sample:
        values, seen_running = self.read()
        sample = self._record_sample(values | extra)
        self.investigator.consider(sample, seen_running if running is None else running)
        return sample

    def finish(self) -> None:
        self._drop_link()
        self.investigator.sites.record_running(self.now())
        self._writer.end_process(self.key)
        self.finished.set()

    def _run(self) -> None:
        try:
            self._identify()
            while True:
                self._tick()
                if self._wait(self._tick_seconds(self.now() - self._started)):
                    break
        except (psutil.Error, OSError):
            pass  # The process has ended.
        finally:
            self.finish()

    def _wait(self, seconds: float) -> bool:
        """Wait for the next tick, or for a rise that may be a peak's. Return whether to stop."""
        end = time.monotonic() + seconds
        while not self._stopping.wait(min(seconds, _PEAK_POLL_SECONDS)):
            seconds = end - time.monotonic()
            if seconds <= 0 or self.investigator.peaks.is_at_new_high():
                return False
        return True

    def _tick_seconds(self, age_seconds: float) -> float:
        if self.investigator.windows.is_open:
            return _FIRST_TICK_SECONDS
        is_calm = age_seconds >= _YOUNG_SECONDS and not self.investigator.is_interested(self.now())
        seconds = age_seconds / (_CALM_TICKS_PER_AGE if is_calm else _TICKS_PER_AGE)
        # Uneven, so that workers take turns at snapshots, and samples do not keep meeting one point of a step.
        return min(max(seconds, _FIRST_TICK_SECONDS), _LONGEST_TICK_SECONDS) * random.uniform(*_TICK_SPREAD)

    def _tick(self) -> None:
        try:
            if self.adopt_link() and (self._can_afford_sample() or self.investigator.peaks.is_at_new_high()):
                self.sample({})
            else:
                self.investigator.consider(self._record_sample(self._read_outside()), ())
        except (EOFError, ConnectionError):
            self._drop_link()

    def _identify(self) -> None:
        with contextlib.suppress(psutil.Error, OSError):
            if not self._is_driven:
                self.update(name=self.outside.name() or self._process.name)
            self.update(descriptor_limit=self.outside.descriptor_limit())
            self.update(address_space_limit=self.outside.address_space_limit())
            self.working_folder = self.outside.working_folder()

    def _drop_link(self) -> None:
        activity, self._activity = self._activity, None
        if self.investigator.windows.is_open:
            activity = _ACTIVITIES[wire.OPEN_WINDOW]
        elif self.investigator.snapshots.is_copied:
            activity = activity or _ACTIVITIES[wire.SNAPSHOT]
        if activity and self._link and self._link.has_broken():
            deaths.note_if_dead(self, activity)
        self.investigator.windows.close()
        if self._link:
            self._link.close()
        self._link = None

    def _read_outside(self) -> dict[str, float]:
        values = self.outside.read(self._process.forked, self.investigator.snapshots.is_copied)
        if (headroom := self._supervisor.headroom_bytes) is not None:
            values[meters.HEADROOM_BYTES] = headroom
        return values | self._supervisor.drivers.read(self._process.pid)

    def _record_sample(self, values: dict[str, float], is_disturbed: bool = False) -> Sample:
        investigator = self.investigator
        if is_disturbed or investigator.windows.is_open or investigator.has_disturbed:
            values[meters.DISTURBED] = 1
        investigator.has_disturbed = False
        sample = Sample(round(self.now(), 4), values)
        self.record(sample)
        return sample

    def _can_afford_sample(self) -> bool:
        now, cpu_seconds = time.monotonic(), self.outside.cpu_seconds()
        share = _INTERESTED_SHARE if self.investigator.is_interested(self.now()) else _IDLE_SHARE
        share += _YOUNG_SHARE * (self.now() < _YOUNG_SECONDS)
        earned = _CPU_SHARE * (cpu_seconds - self._cpu_seconds) + share * (now - self._budgeted_at)
        self._budget_seconds = min(self._budget_seconds + earned, _OPENING_SECONDS)
        self._budgeted_at, self._cpu_seconds = now, cpu_seconds
        return self._budget_seconds > 0 or now >= self._device_due

    def _charge(self, probe_cpu_seconds: float) -> None:
        spent = probe_cpu_seconds - self._probe_cpu_seconds
        self._budget_seconds -= spent * self._was_last_sample  # Snapshots and windows have their own rationing.
        self._probe_cpu_seconds, self._was_last_sample = probe_cpu_seconds, True
