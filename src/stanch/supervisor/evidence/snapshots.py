"""Take one process's heap snapshots, less often the longer it grows."""

import contextlib
import math
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from stanch.model import meters, wire
from stanch.model.debug import describe_failure
from stanch.model.records import Sample, Snapshot
from stanch.supervisor.evidence.collector import OVERDUE_SECONDS, SNAPSHOT_DEADLINE_SECONDS, Described, Evidence
from stanch.supervisor.evidence.subject import Subject
from stanch.supervisor.link import RefusedError

_FIRST_GAP_SECONDS = 0.3
_GAP_GROWTH = 1.7
_LONGEST_GAP_SECONDS = 900.0
_STEPS_PER_GAP = 4
_SLOW_GAP_SECONDS = 10.0  # After which a gap is long enough with fewer steps.
_GAP_PER_PAUSE = 10
_MOST_FAILURES = 5
_MOST_UNDER_WAY = 2  # Enough to compare. A third would slow those down, and show about the same.


def next_gap(gap_seconds: float) -> float:
    return min(max(gap_seconds * _GAP_GROWTH, _FIRST_GAP_SECONDS), _LONGEST_GAP_SECONDS)


class Snapshots:
    def __init__(self, subject: Subject, evidence: Evidence, most: float, on_disturbance: Callable[[], None]) -> None:
        self._subject, self._evidence, self._most, self._on_disturbance = subject, evidence, most, on_disturbance
        self.count = self._failures = 0
        self.gap_seconds = self.not_before_seconds = 0.0
        self._last = Sample(0.0, {})
        self._newest: Snapshot | None = None
        self.lack_keeping_line = False
        """They have failed, or have been compared and show no statement that adds to what grows the most."""
        self._on_their_way: list[None] = []  # Counted from two threads.

    @property
    def is_copied(self) -> bool:
        return bool(self._on_their_way)

    @property
    def wants_more(self) -> bool:
        return self.count < self._most

    def is_due(self, sample: Sample) -> bool:
        now, last = sample.meters, self._last.meters
        seconds = sample.seconds - self._last.seconds
        steps = now.get(meters.STEPS, math.inf) - last.get(meters.STEPS, -math.inf)
        # Where snapshots are slow to read, the few that there is time for must not all come from the first moments.
        crowding = 1 if meters.STEP_SECONDS in now else 1 + len(self._on_their_way)
        has_waited = seconds >= self.gap_seconds * crowding and (
            steps >= _STEPS_PER_GAP or seconds >= _SLOW_GAP_SECONDS
        )
        has_waited &= sample.seconds >= self.not_before_seconds
        has_waited &= crowding <= _MOST_UNDER_WAY or seconds >= OVERDUE_SECONDS
        # At this pace the limit would be reached before the gap is over.
        is_urgent = 0 < now.get(meters.HEADROOM_BYTES, 0) < last.get(meters.HEADROOM_BYTES, 0) / 2
        return (
            (has_waited or is_urgent)
            and self.wants_more
            and self._evidence.has_turn_for_copy(self.count < _MOST_UNDER_WAY)
        )

    def take(self, sample: Sample) -> None:
        self._last, self.gap_seconds = sample, next_gap(self.gap_seconds)
        self.count += 1
        if self._failures >= _MOST_FAILURES:
            return
        if not self._evidence.has_memory_for_copy(sample.meters.get(meters.PYTHON_BLOCKS, 0)):
            self._subject.note_unseen("Some heap snapshots: too little memory was left to take them safely.")
            return
        path = self._subject.new_path()
        try:
            copy, pause_seconds = self._subject.ask(wire.SNAPSHOT, str(path), SNAPSHOT_DEADLINE_SECONDS, os.getpid())
        except RefusedError as reason:
            self._subject.note_unseen(f"Heap snapshots: {reason}.")
            self.lack_keeping_line = True
            return
        self._on_their_way.append(None)
        self.gap_seconds = max(self.gap_seconds, _GAP_PER_PAUSE * pause_seconds)
        self._evidence.collect_snapshot(
            path,
            self._subject.pid,
            copy,
            sample.seconds,
            pause_seconds,
            partial(self._keep, sample),
            self._subject.note_unseen,
        )
        if not copy:
            self._on_disturbance()
        with contextlib.suppress(RefusedError):
            self._subject.update(versions=self._subject.ask(wire.VERSIONS))

    def take_from_outside(self, sample: Sample) -> None:
        """Read the blocks of a process that has no probe, while it runs."""
        if sys.platform == "linux" and not self._on_their_way and self._failures < _MOST_FAILURES:
            self._last, self.gap_seconds = sample, next_gap(self.gap_seconds)
            self.count += 1
            self._on_their_way.append(None)
            self._evidence.collect_ledger(self._subject.pid, self._subject.now, partial(self._keep, sample))

    def _keep(self, sample: Sample, snapshot: Described | str) -> None:
        self._on_their_way.pop()
        if not isinstance(snapshot, str):
            self._failures = 0
            self._record(replace(snapshot[0], modules=int(sample.meters.get(meters.MODULES, 0))), snapshot[1])
            return
        self._failures += 1
        self.lack_keeping_line = True
        self.gap_seconds /= _GAP_GROWTH
        if self._failures >= 2 or not self._newest:
            self._subject.note_unseen(f"Some heap snapshots: {snapshot}.")

    def _record(self, snapshot: Snapshot, files: dict[str, str]) -> None:
        from stanch.supervisor.evidence import keeping  # Not at the top, which `run` imports before it starts.

        earlier, self._newest = self._newest, snapshot
        try:
            if earlier and earlier.seconds < snapshot.seconds:
                snapshot, has_line = keeping.annotate(earlier, snapshot, files, self._subject.working_folder)
                self.lack_keeping_line = not has_line
        except Exception as error:
            self._subject.note_unseen(f"The lines that keep the memory: {describe_failure(error)}.")
        self._subject.record(snapshot)
