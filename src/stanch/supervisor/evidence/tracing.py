"""Open and close one process's allocation windows: memray's, or torch's for a device."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from stanch.model import meters, wire
from stanch.model.records import Frame, Sample, Stack, Stacks
from stanch.supervisor.evidence import stacks
from stanch.supervisor.evidence.collector import Evidence
from stanch.supervisor.evidence.subject import Subject
from stanch.supervisor.link import RefusedError

_SECONDS = 0.8
_LONGEST_SECONDS = 6.4
_SHORTEST_SECONDS = 0.1
_ENOUGH_STEPS = 1000
_MOST_BYTES = 48 << 20
_FIRST_GAP_SECONDS = 4.0
_GAP_GROWTH = 15


@dataclass(frozen=True)
class _Window:
    path: Path | None
    """Of memray's capture. A window of a device's history has none."""
    opened: float
    steps: float

    def size(self) -> int:
        try:
            return self.path.stat().st_size if self.path else 0
        except OSError:
            return 0


class Windows:
    def __init__(self, subject: Subject, evidence: Evidence, most: float, on_disturbance: Callable[[], None]) -> None:
        self._subject, self._evidence, self._left, self._on_disturbance = subject, evidence, most, on_disturbance
        self._window: _Window | None = None
        self._seconds = _SECONDS
        self._gap_seconds = _FIRST_GAP_SECONDS
        self.due_seconds = 0.0

    @property
    def is_open(self) -> bool:
        return self._window is not None

    def allow_another(self) -> None:
        self._left, self.due_seconds = max(self._left, 1), 0.0

    def open_if_due(self, sample: Sample, grown: set[str]) -> None:
        if sample.seconds < self.due_seconds or self._left < 1 or not self._evidence.has_turn_for_window():
            return
        self._left -= 1
        self.due_seconds = sample.seconds + self._gap_seconds
        self._gap_seconds *= _GAP_GROWTH
        if any(name.startswith(meters.DEVICE_LIVE_PREFIX) for name in grown):
            self._open("Allocation sites on the device", sample, None, wire.DEVICE_WINDOW, True)
        if self.is_open:
            return
        if not self._evidence.has_disk_for_window():
            self._subject.note_unseen("Allocation sites: the temporary folder's disk is nearly full.")
            return
        path = self._subject.new_path()
        self._on_disturbance()
        self._open("Allocation sites", sample, path, wire.OPEN_WINDOW, str(path), meters.PYTHON_BLOCKS in grown)

    def close_if_done(self, sample: Sample) -> None:
        if window := self._window:
            seconds, steps = sample.seconds - window.opened, sample.meters.get(meters.STEPS, 0) - window.steps
            has_steps = steps >= _ENOUGH_STEPS and seconds >= _SHORTEST_SECONDS
            if has_steps or seconds >= self._seconds or window.size() >= _MOST_BYTES:
                self.close()

    def close(self) -> None:
        window, self._window = self._window, None
        if window and window.path:
            self._close_memrays(window.path, window.opened)
        elif window:
            self._close_devices(window.opened)

    def _open(self, subject: str, sample: Sample, path: Path | None, request: int, *arguments: object) -> None:
        try:
            self._subject.ask(request, *arguments)
        except RefusedError as reason:
            self._subject.note_unseen(f"{subject}: {reason}.")
        else:
            self._window = _Window(path, self._subject.now(), sample.meters.get(meters.STEPS, math.inf))

    def _close_memrays(self, path: Path, opened: float) -> None:
        with contextlib.suppress(RefusedError, EOFError, OSError):
            self._subject.ask(wire.CLOSE_WINDOW)
        self._on_disturbance()
        seconds = self._subject.now() - opened

        def keep(found: list[Stack] | None) -> None:
            if found is None:
                self._subject.note_unseen("Some allocation sites: a trace could not be read.")
            elif found:
                self._subject.record(Stacks("allocated", opened, seconds, tuple(found)))
            else:  # The steps may be slower than the window is long.
                self._seconds = min(4 * self._seconds, _LONGEST_SECONDS)

        self._evidence.collect_allocations(path, self._subject.working_folder, keep)

    def _close_devices(self, opened: float) -> None:
        sizes: dict[tuple[Frame, ...], list[int]] = {}
        with contextlib.suppress(RefusedError, EOFError, OSError):
            for raw, size in self._subject.ask(wire.DEVICE_WINDOW, False):
                sizes.setdefault(stacks.python_frames(raw, self._subject.working_folder), []).append(size)
        found = tuple(Stack(frames, sum(blocks), len(blocks)) for frames, blocks in sizes.items())
        self._subject.record(Stacks("device", opened, self._subject.now() - opened, found))
