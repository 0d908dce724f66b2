"""Look deeper into one process, only where something grows, and less often the longer it does."""

import contextlib
import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from stanch.model import meters, wire
from stanch.model.records import Frame, Sample, Snapshot, Stack, Stacks
from stanch.supervisor import stacks
from stanch.supervisor.evidence import SNAPSHOT_DEADLINE_SECONDS, Evidence
from stanch.supervisor.link import RefusedError
from stanch.supervisor.suspicion import Suspicion

if TYPE_CHECKING:
    from stanch.supervisor.watcher import Watcher

_FIRST_GAP_SECONDS = 0.3
_GAP_GROWTH = 1.7
_LONGEST_GAP_SECONDS = 900.0
_STEPS_PER_GAP = 4
_SLOW_GAP_SECONDS = 10.0  # After which a gap is long enough with fewer steps.
_GAP_PER_PAUSE = 10
_MOST_TOOTH_SNAPSHOTS = 5
_MOST_FAILED_SNAPSHOTS = 5
_QUIET_GAPS = 3  # Growth after so many gaps without any is a new episode, and is looked at afresh.
_QUIET_SECONDS = 60.0

_WINDOW_SECONDS = 0.8
_LONGEST_WINDOW_SECONDS = 6.4
_SHORTEST_WINDOW_SECONDS = 0.1
_WINDOW_STEPS = 1000
_WINDOW_BYTES = 48 << 20
_FIRST_WINDOW_GAP_SECONDS = 4.0
_WINDOW_GAP_GROWTH = 15

_DEVICE_FAILURES_LOOKED_AT = 2
_NOTABLE_RISE_BYTES = 16_000
_MOST_RUNNING_STACKS = 30


@dataclass(frozen=True)
class Depth:
    """How many snapshots and allocation windows a process may get."""

    snapshots: float = math.inf
    windows: float = math.inf
    sensitivity: float = 1.0


@dataclass(frozen=True)
class _Window:
    path: Path | None
    """Of memray's capture. A window of a device's history has none."""
    opened: float
    steps: float | None


class Investigator:
    """Runs on its watcher's thread, but for the callbacks that `Evidence` calls."""

    def __init__(self, watcher: "Watcher", evidence: Evidence, depth: Depth) -> None:
        self._watcher = watcher
        self._evidence = evidence
        self._suspicion = Suspicion(depth.sensitivity)
        self._growing: set[str] = set()
        self._grew_at: float | None = None

        self.snapshots = self._tooth_snapshots = self._failures = 0
        self._snapshot_at, self._snapshot_steps = 0.0, -math.inf
        self._gap_seconds = 0.0
        self._copies = 0
        self._headroom_bytes = 0.0

        self._depth = depth
        self._windows = 0
        self._is_asked = False
        self._device_failures = 0.0
        self._window: _Window | None = None
        self._window_seconds = _WINDOW_SECONDS
        self._window_due = 0.0
        self._window_gap_seconds = _FIRST_WINDOW_GAP_SECONDS

        self._level_bytes: float | None = None
        self._running: Counter[tuple[Frame, ...]] = Counter()
        self._origins_due, self._origins_gap_seconds = 0.0, _FIRST_GAP_SECONDS
        self._descriptors_at_first: Counter[str] | None = None
        self.has_disturbed = False

    @property
    def is_tracing(self) -> bool:
        return self._window is not None

    @property
    def is_copied(self) -> bool:
        return self._copies > 0

    @property
    def wants_more(self) -> bool:
        return self.snapshots < self._depth.snapshots

    def is_interested(self, now: float) -> bool:
        return self._is_asked or (self._grew_at is not None and now - self._grew_at < _FIRST_WINDOW_GAP_SECONDS)

    def look_now(self, trace: bool) -> None:
        """Any thread may ask for a snapshot with the next sample, and for a window if something grows."""
        self._is_asked = True
        if trace:
            self._depth, self._window_due = replace(self._depth, windows=self._windows + 1), 0.0

    def consider(self, sample: Sample, running: tuple[Frame, ...]) -> None:
        now = sample.seconds
        if sample.meters.get(meters.DEVICE_FAILURES, 0) > self._device_failures:
            self._device_failures = sample.meters[meters.DEVICE_FAILURES]
            if self._device_failures <= _DEVICE_FAILURES_LOOKED_AT:  # The program waits for this.
                self.close_window()
                self._take_snapshot(sample)
        if self._window:
            if self._has_traced_enough(self._window, sample):
                self.close_window()
            return
        self._suspicion.add(sample)
        self._note_rise(sample, running)
        growing = self._suspicion.growing()
        if growing:
            self._note_growth(now, growing)
        if not self._watcher.is_linked or meters.EXITING in sample.meters:
            return
        if self._growing & {meters.THREADS, meters.DESCRIPTORS} and now >= self._origins_due and self._depth.snapshots:
            self._ask_origins(now)
        is_due = now - self._snapshot_at >= self._gap_seconds and self.wants_more and not self._evidence.is_busy()
        steps = sample.meters.get(meters.STEPS)
        is_due &= (
            steps is None
            or steps - self._snapshot_steps >= _STEPS_PER_GAP
            or now - self._snapshot_at >= _SLOW_GAP_SECONDS
        )
        is_asked, self._is_asked = self._is_asked, False
        # At this pace the limit will be reached before the next gap is over.
        is_urgent = self.wants_more and 0 < sample.meters.get(meters.HEADROOM_BYTES, 0) < self._headroom_bytes / 2
        is_due |= is_urgent and not self._evidence.is_busy()
        if is_asked or (is_due and (growing or self._wants_tooth())):
            self._tooth_snapshots += not growing
            self._take_snapshot(sample)
            self._suspicion.mark()
            self.record_running(now)
            if growing and self.snapshots >= 2 and now >= self._window_due and self._windows < self._depth.windows:
                self._open_window(steps)

    def _has_traced_enough(self, window: _Window, sample: Sample) -> bool:
        seconds, steps = sample.seconds - window.opened, sample.meters.get(meters.STEPS, 0) - (window.steps or math.inf)
        has_steps = steps >= _WINDOW_STEPS and seconds >= _SHORTEST_WINDOW_SECONDS
        return has_steps or seconds >= self._window_seconds or _size(window.path) >= _WINDOW_BYTES

    def _wants_tooth(self) -> bool:
        return self._tooth_snapshots < _MOST_TOOTH_SNAPSHOTS and self._suspicion.is_on_tooth()

    def _note_growth(self, now: float, growing: set[str]) -> None:
        if self._grew_at is not None and now - self._grew_at > max(_QUIET_GAPS * self._gap_seconds, _QUIET_SECONDS):
            self._gap_seconds, self._window_due = 0.0, min(self._window_due, now)
        if self._grew_at is None:
            self._watcher.update(has_grown=True)
        self._grew_at = now
        self._growing |= growing
        if meters.DESCRIPTORS in growing and self._descriptors_at_first is None:
            self._descriptors_at_first = self._watcher.outside.descriptor_kinds()

    def _note_rise(self, sample: Sample, running: tuple[Frame, ...]) -> None:
        """Charge each rise to the stack seen with it, for when no allocation can be traced."""
        level = sample.meters.get(meters.MALLOC_USED_BYTES, 0) + sample.meters.get(meters.RESIDENT_BYTES, 0)
        level += sum(
            meters.total(sample.meters, p) or 0 for p in (meters.DEVICE_LIVE_PREFIX, meters.DEVICE_PROCESS_PREFIX)
        )
        if not running or self._suspicion.is_importing:
            return
        if self._level_bytes is not None and level - self._level_bytes >= _NOTABLE_RISE_BYTES:
            self._running[running] += 1
        self._level_bytes = level
        if len(self._running) > 10 * _MOST_RUNNING_STACKS:
            self._running = Counter(dict(self._running.most_common(_MOST_RUNNING_STACKS)))

    def record_running(self, now: float) -> None:
        found = tuple(Stack(frames, count, count) for frames, count in self._running.most_common(_MOST_RUNNING_STACKS))
        if found:
            self._watcher.record(Stacks("running", now, 0.0, found))

    def _take_snapshot(self, sample: Sample) -> None:
        self._snapshot_at, self._snapshot_steps = sample.seconds, sample.meters.get(meters.STEPS, -math.inf)
        self._gap_seconds = min(max(self._gap_seconds * _GAP_GROWTH, _FIRST_GAP_SECONDS), _LONGEST_GAP_SECONDS)
        self.snapshots += 1
        self._headroom_bytes = sample.meters.get(meters.HEADROOM_BYTES, 0)
        if self._failures >= _MOST_FAILED_SNAPSHOTS:
            return
        if not self._evidence.has_memory_for_copy(sample.meters.get(meters.PYTHON_BLOCKS, 0)):
            self._watcher.note_unseen("Some heap snapshots: too little memory was left to take them safely.")
            return
        path = self._evidence.new_path()
        try:
            copy, pause_seconds = self._watcher.ask(wire.SNAPSHOT, str(path), SNAPSHOT_DEADLINE_SECONDS)
        except RefusedError as reason:
            self._failures += 1
            self._watcher.note_unseen(f"Heap snapshots: {reason}.")
            return
        with contextlib.suppress(RefusedError):
            self._watcher.update(versions=self._watcher.ask(wire.VERSIONS))
        self._copies += 1
        self._gap_seconds = max(self._gap_seconds, _GAP_PER_PAUSE * pause_seconds)
        self._evidence.collect_snapshot(path, copy, sample.seconds, pause_seconds, self._keep_snapshot)
        if not copy:
            self._disturb()

    def _keep_snapshot(self, snapshot: Snapshot | str) -> None:
        self._copies -= 1
        if isinstance(snapshot, Snapshot):
            self._failures = 0
            self._watcher.record(snapshot)
            return
        self._failures += 1
        self._gap_seconds /= _GAP_GROWTH
        if self._failures >= 2:
            self._watcher.note_unseen(f"Some heap snapshots: {snapshot}.")

    def _ask_origins(self, now: float) -> None:
        self._origins_due = now + self._origins_gap_seconds
        self._origins_gap_seconds = min(self._origins_gap_seconds * _GAP_GROWTH, _LONGEST_GAP_SECONDS)
        if self._descriptors_at_first is not None:
            self._watcher.update(
                descriptor_kinds=dict(self._watcher.outside.descriptor_kinds() - self._descriptors_at_first)
            )
        with contextlib.suppress(RefusedError):
            for kind, origins in zip(("threads", "descriptors"), self._watcher.ask(wire.ORIGINS), strict=True):
                folder = self._watcher.working_folder
                found = tuple(Stack(stacks.python_frames(raw, folder), count, count) for raw, count in origins)
                if found:
                    self._watcher.record(Stacks(kind, now, 0.0, found))  # type: ignore[arg-type]

    def _open_window(self, steps: float | None) -> None:
        self._windows += 1
        self._window_due = self._watcher.now() + self._window_gap_seconds
        self._window_gap_seconds *= _WINDOW_GAP_GROWTH
        if any(name.startswith(meters.DEVICE_LIVE_PREFIX) for name in self._growing):
            try:
                self._watcher.ask(wire.DEVICE_WINDOW, True)
            except RefusedError as reason:
                self._watcher.note_unseen(f"Allocation sites on the device: {reason}.")
            else:
                self._window = _Window(None, self._watcher.now(), steps)
                return
        if not self._evidence.has_disk_for_window():
            self._watcher.note_unseen("Allocation sites: the temporary folder's disk is nearly full.")
            return
        path = self._evidence.new_path()
        self._disturb()
        try:
            self._watcher.ask(wire.OPEN_WINDOW, str(path), meters.PYTHON_BLOCKS in self._growing)
        except RefusedError as reason:
            self._watcher.note_unseen(f"Allocation sites: {reason}.")
        else:
            self._window = _Window(path, self._watcher.now(), steps)

    def close_window(self) -> None:
        window, self._window = self._window, None
        if window is None:
            return
        if window.path is None:
            self._close_device_window(window)
            return
        with contextlib.suppress(RefusedError, EOFError, OSError):
            self._watcher.ask(wire.CLOSE_WINDOW)
        self._disturb()
        seconds = self._watcher.now() - window.opened

        def keep(found: list[Stack] | None) -> None:
            if found is None:
                self._watcher.note_unseen("Some allocation sites: a trace could not be read.")
            elif found:
                self._watcher.record(Stacks("allocated", window.opened, seconds, tuple(found)))
            else:  # The steps may be slower than the window is long.
                self._window_seconds = min(4 * self._window_seconds, _LONGEST_WINDOW_SECONDS)

        self._evidence.collect_allocations(window.path, self._watcher.working_folder, keep)

    def _close_device_window(self, window: _Window) -> None:
        sizes: dict[tuple[Frame, ...], list[int]] = {}
        with contextlib.suppress(RefusedError, EOFError, OSError):
            for raw, size in self._watcher.ask(wire.DEVICE_WINDOW, False):
                sizes.setdefault(stacks.python_frames(raw, self._watcher.working_folder), []).append(size)
        found = tuple(Stack(frames, sum(blocks), len(blocks)) for frames, blocks in sizes.items())
        self._watcher.record(Stacks("device", window.opened, self._watcher.now() - window.opened, found))

    def _disturb(self) -> None:
        self.has_disturbed = True
        self._suspicion.restart()


def _size(path: Path | None) -> int:
    try:
        return path.stat().st_size if path else 0
    except OSError:
        return 0
