"""See where a process is, and what its variables hold, on its way up to a new high."""

from mmap import PAGESIZE

from stanch.model import meters, wire
from stanch.model.records import PeakLook, Sample
from stanch.supervisor.evidence import stacks
from stanch.supervisor.evidence.subject import Subject
from stanch.supervisor.link import RefusedError

_LEAST_RISE_BYTES = 32e6  # A small program's start-up then costs no look.
_RISE_SHARE = 0.1  # So the last look is within a tenth of the peak, and a tenfold rise takes 25 looks.


class Peaks:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._looked_at_bytes = 0.0
        self._has_seen_failure = False

    def is_at_new_high(self) -> bool:
        """A tenth of the cost of a sample, so that it can be asked between samples."""
        try:
            with open(f"/proc/{self._subject.pid}/statm", "rb", buffering=0) as file:
                _, resident, backed, *_ = map(int, file.readall().split())
        except (OSError, ValueError):
            return False
        return (resident - backed) * PAGESIZE >= self._next_bytes

    @property
    def _next_bytes(self) -> float:
        return self._looked_at_bytes + max(_LEAST_RISE_BYTES, _RISE_SHARE * self._looked_at_bytes)

    def consider(self, sample: Sample) -> None:
        resident = sample.meters.get(meters.RESIDENT_BYTES, 0.0)
        has_failed = meters.MEMORY_ERROR in sample.meters and not self._has_seen_failure
        if resident < self._next_bytes and not has_failed:
            return
        self._looked_at_bytes = max(self._looked_at_bytes, resident)
        self._has_seen_failure |= has_failed
        if not self._subject.is_linked or (meters.IMPORTING in sample.meters and not has_failed):
            return
        try:
            stack, sizes = self._subject.ask(wire.VARIABLES)
        except RefusedError as reason:
            self._subject.note_unseen(f"What held the memory at a peak: {reason}.")
            return
        frames = stacks.python_frames(stack, self._subject.working_folder)
        self._subject.record(PeakLook(sample.seconds, resident, frames, sizes, has_failed))
