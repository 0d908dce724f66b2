"""The sites that need no tracing: where a process runs when its memory rises, and starts threads and descriptors."""

import contextlib
from collections import Counter
from typing import Literal

from stanch.model import meters, wire
from stanch.model.records import Frame, Sample, Stack, Stacks
from stanch.supervisor.evidence import stacks
from stanch.supervisor.evidence.snapshots import next_gap
from stanch.supervisor.evidence.subject import Subject
from stanch.supervisor.link import RefusedError

_NOTABLE_RISE_BYTES = 16_000
_MOST_STACKS = 30
_LEVELS = (meters.MALLOC_USED_BYTES, meters.RESIDENT_BYTES, meters.DEVICE_LIVE_PREFIX, meters.DEVICE_PROCESS_PREFIX)


class UntracedSites:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._level_bytes: float | None = None
        self._running: Counter[tuple[Frame, ...]] = Counter()
        self._origins_due = self._origins_gap_seconds = 0.0
        self._wanted = False, False
        self._first_descriptors: Counter[str] | None = None

    def note_rise(self, sample: Sample, running: tuple[Frame, ...]) -> None:
        if not running:
            return
        level = sum(value for name, value in sample.meters.items() if name.startswith(_LEVELS))
        if self._level_bytes is not None and level - self._level_bytes >= _NOTABLE_RISE_BYTES:
            self._running[running] += 1
        self._level_bytes = level
        if len(self._running) > 10 * _MOST_STACKS:
            self._running = Counter(dict(self._running.most_common(_MOST_STACKS)))

    def record_running(self, now: float) -> None:
        self._record("running", now, self._running.most_common(_MOST_STACKS))

    def ask_origins(self, now: float, grown: set[str]) -> None:
        wanted = meters.THREADS in grown, meters.DESCRIPTORS in grown
        if wanted != self._wanted:
            self._wanted, self._origins_due, self._origins_gap_seconds = wanted, now, 0.0
        if now < self._origins_due:
            return
        self._origins_gap_seconds = next_gap(self._origins_gap_seconds)
        self._origins_due = now + self._origins_gap_seconds
        descriptors = self._subject.outside.descriptor_kinds()
        self._first_descriptors = self._first_descriptors or descriptors
        self._subject.update(descriptor_kinds=dict(descriptors - self._first_descriptors))
        with contextlib.suppress(RefusedError):
            threads, opened = (
                [(stacks.python_frames(raw, self._subject.working_folder), count) for raw, count in origins]
                for origins in self._subject.ask(wire.ORIGINS, *wanted)
            )
            self._record("threads", now, threads)
            self._record("descriptors", now, opened)

    def _record(
        self,
        kind: Literal["running", "threads", "descriptors"],
        now: float,
        counts: list[tuple[tuple[Frame, ...], int]],
    ) -> None:
        if counts:
            self._subject.record(Stacks(kind, now, 0.0, tuple(Stack(frames, count, count) for frames, count in counts)))
