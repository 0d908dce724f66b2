"""Look deeper into one process: while something grows, and once when it has settled."""

import math
from collections import deque
from dataclasses import dataclass
from statistics import median

from stanch.model import meters
from stanch.model.records import Frame, Sample
from stanch.supervisor.evidence.collector import Evidence
from stanch.supervisor.evidence.peaks import Peaks
from stanch.supervisor.evidence.snapshots import Snapshots
from stanch.supervisor.evidence.subject import Subject
from stanch.supervisor.evidence.suspicion import Suspicion
from stanch.supervisor.evidence.tracing import Windows
from stanch.supervisor.evidence.untraced_sites import UntracedSites

_MOST_TOOTH_SNAPSHOTS = 5
_SNAPSHOTS_BEFORE_WINDOW = 2  # So that even a program that dies soon has a holder.
_DEVICE_FAILURES_LOOKED_AT = 2
_LONGEST_WAIT_SECONDS, _WAITS_REMEMBERED = 0.05, 5  # Ten of the interpreter's switch intervals.
_INTEREST_SECONDS = 4.0
_CALM_SECONDS = 3.0  # A shorter program pays for no snapshot.
# Growth after so many gaps between snapshots, and so long, without any is a new episode, and is looked at afresh.
_QUIET_GAPS = 3
_QUIET_SECONDS = 60.0


@dataclass(frozen=True)
class Depth:
    """How many snapshots and allocation windows a process may get, and how little growth brings them on."""

    snapshots: float = math.inf
    windows: float = math.inf
    sensitivity: float = 1.0
    spares_windows: bool = False
    """None is opened where snapshots have found the line that keeps the memory."""


class Investigator:
    def __init__(self, subject: Subject, evidence: Evidence, depth: Depth) -> None:
        self._subject, self._evidence = subject, evidence
        self._suspicion = Suspicion(depth.sensitivity)
        self.snapshots = Snapshots(subject, evidence, depth.snapshots, self._disturb)
        self.windows = Windows(subject, evidence, depth.windows, self._disturb)
        self.sites = UntracedSites(subject)
        self.peaks = Peaks(subject)
        self._is_settled = self._wants_window = False
        self._spares_windows = depth.spares_windows
        self._waits: deque[float] = deque([0.0], maxlen=_WAITS_REMEMBERED)
        self._asks_origins = depth.snapshots > 0
        self._grown: set[str] = set()
        self._grew_at: float | None = None
        self._tooth_snapshots = 0
        self._device_failures = 0.0
        self._is_asked = False
        self.has_disturbed = False

    def is_interested(self, now: float) -> bool:
        return self._is_asked or (self._grew_at is not None and now - self._grew_at < _INTEREST_SECONDS)

    def look_now(self, trace: bool) -> None:
        """Any thread may ask for a snapshot with the next sample, and for a window if something grows."""
        self._is_asked = True
        if trace:
            self.windows.allow_another()
            self._spares_windows = False

    def consider(self, sample: Sample, running: tuple[Frame, ...]) -> None:
        if sample.meters.get(meters.DEVICE_FAILURES, 0) > self._device_failures:
            self._device_failures = sample.meters[meters.DEVICE_FAILURES]
            if self._device_failures <= _DEVICE_FAILURES_LOOKED_AT:  # The program waits for this.
                self.windows.close()
                self.snapshots.take(sample)
        if meters.STEP_SECONDS not in sample.meters:
            self.peaks.consider(sample)
        if self.windows.is_open:
            self.windows.close_if_done(sample)
            return
        self._suspicion.add(sample)
        if meters.ANSWER_SECONDS in sample.meters:
            self._waits.append(sample.meters[meters.ANSWER_SECONDS])
        if not self._suspicion.is_importing:
            self.sites.note_rise(sample, running)
        if growing := self._suspicion.growing():
            self._note_growth(sample.seconds, growing)
        is_settling = self._is_settling(sample)
        if not self._subject.is_linked:
            if (growing or is_settling) and self.snapshots.is_due(sample) and not self._subject.expects_probe:
                self._is_settled = is_settling
                self.snapshots.take_from_outside(sample)
                self._suspicion.mark()
            return
        if self._grown & {meters.THREADS, meters.DESCRIPTORS} and self._asks_origins:
            # Descriptors' origins need an audit hook, which rules windows out. So the first window goes first.
            late = {meters.DESCRIPTORS} if self.snapshots.count <= _SNAPSHOTS_BEFORE_WINDOW else set()
            self.sites.ask_origins(sample.seconds, self._grown - late)
        wants_tooth = self._tooth_snapshots < _MOST_TOOTH_SNAPSHOTS and self._suspicion.is_on_tooth()
        is_asked = self._is_asked and self._evidence.has_turn_for_copy()
        self._is_asked &= not is_asked
        if is_asked or ((growing or wants_tooth or is_settling) and self.snapshots.is_due(sample)):
            self._tooth_snapshots += wants_tooth and not growing
            self._is_settled = is_settling
            self.snapshots.take(sample)
            self._suspicion.mark()
            self.sites.record_running(sample.seconds)
            self._wants_window = bool(growing) and self.snapshots.count >= _SNAPSHOTS_BEFORE_WINDOW
        is_on_device = any(name.startswith(meters.DEVICE_LIVE_PREFIX) for name in self._grown)
        if self._wants_window and (not self._spares_windows or is_on_device or self.snapshots.lack_keeping_line):
            self._wants_window = False
            self._trace(sample)

    def _trace(self, sample: Sample) -> None:
        """Opening a window takes the GIL hundreds of times, and no snapshot can be taken meanwhile."""
        if sample.meters.get(meters.BUSY_THREADS) and median(self._waits) > _LONGEST_WAIT_SECONDS:
            self._subject.note_unseen(
                "Allocation sites: the program's threads leave the probe too few turns at the GIL."
            )
        else:
            self.windows.open_if_due(sample, self._grown)

    def _is_settling(self, sample: Sample) -> bool:
        """One snapshot shows where the memory is once it has stopped growing, or if it never grew."""
        calm_seconds = min(self._suspicion.seconds_since_imports, sample.seconds - (self._grew_at or 0.0))
        has_calmed = calm_seconds >= max(_CALM_SECONDS, self.snapshots.gap_seconds)
        is_working = meters.STEP_SECONDS not in sample.meters and meters.EXITING not in sample.meters
        # A copy hides a forked worker's copy-on-write, and most such workers do not last.
        is_young_fork = self._subject.is_forked and self._suspicion.seconds_since_imports < _QUIET_SECONDS
        return (
            has_calmed and is_working and not self._is_settled and not is_young_fork and self._evidence.has_been_idle()
        )

    def _note_growth(self, now: float, growing: set[str]) -> None:
        if self._grew_at is None:
            self._subject.update(has_grown=True)
        elif now - self._grew_at > max(_QUIET_GAPS * self.snapshots.gap_seconds, _QUIET_SECONDS):
            self.snapshots.gap_seconds = self.windows.due_seconds = 0.0
        self._grew_at, self._is_settled = now, False
        self._grown |= growing

    def _disturb(self) -> None:
        self.has_disturbed = True
        self._suspicion.restart()
