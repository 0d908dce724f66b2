"""What a comparison needs to know of each of its two runs."""

from dataclasses import dataclass
from typing import get_args

from stanch.analysis.findings.case import Case, can_judge
from stanch.analysis.trials.experiments import diagnose
from stanch.model import meters
from stanch.model.changes import Per
from stanch.model.diagnosis import ALARMS, Diagnosis, Finding, Layer
from stanch.model.records import History, Recording

NOISES = 3  # A gain counts if it is so many times a meter's noise.

_METERS: dict[Layer, str] = {"threads": meters.THREADS, "descriptors": meters.DESCRIPTORS, "device": "device_"}
_LEAST_FAINT_BYTES = 200_000  # Half of what one run needs, since the other run shows what is only warm-up.
_FEWEST_SNAPSHOTS = 3  # Two rises in a row.
_LEAST_LAST_PACE = 0.5  # A holder that has slowed by more than this may be levelling off.


@dataclass(frozen=True)
class Side:
    diagnosis: Diagnosis
    layers: frozenset[Layer] = frozenset(get_args(Layer))
    """Those that were metered."""
    cpu_share: float | None = None
    peak_bytes: float | None = None
    is_paced: bool = False
    """It is of trials, whose rates per second mean nothing."""
    faint: tuple[Finding, ...] = ()
    """Holders that kept growing, by too little for one run to call a leak."""

    @classmethod
    def of(cls, recording: Recording) -> "Side":
        diagnosis, is_paced = diagnose(recording), bool(recording.run.trials)
        histories = [history for history in recording.histories if not history.process.trial]
        samples = [sample.meters for history in histories for sample in history.samples]
        names = {name for values in samples for name in values}
        prefixes = {layer: _METERS.get(layer, meters.RESIDENT_BYTES) for layer in get_args(Layer)}
        peak = max((values.get(meters.RESIDENT_BYTES, 0.0) for values in samples), default=0.0)
        start, end = diagnosis.judged_seconds or (0.0, diagnosis.seconds)
        return cls(
            diagnosis,
            frozenset(layer for layer, prefix in prefixes.items() if any(name.startswith(prefix) for name in names)),
            sum(_cpu_seconds(history, start, end) for history in histories) / (end - start) if end > start else None,
            diagnosis.peak.bytes if diagnosis.peak else peak or None,
            is_paced,
            () if is_paced else tuple(finding for history in histories for finding in _faint(history, diagnosis)),
        )

    @property
    def leaks(self) -> list[Finding]:
        return [*(finding for finding in self.diagnosis.findings if finding.kind in ALARMS), *self.faint]

    def work(self, per: Per) -> float:
        return (self.diagnosis.steps or 0) if per == "step" else self.diagnosis.seconds


def _cpu_seconds(history: History, start: float, end: float) -> float:
    """Without start-up and the probe, which do not follow the program's work."""

    def spent(meter: str) -> float:
        clock = [s.meters[meter] for s in history.samples if start <= s.seconds <= end and meter in s.meters]
        return clock[-1] - clock[0] if clock else 0.0

    return max(0.0, spent(meters.CPU_SECONDS) - spent(meters.PROBE_CPU_SECONDS))


def _faint(history: History, diagnosis: Diagnosis) -> list[Finding]:
    has_finding = any(history.process.pid in finding.pids for finding in diagnosis.findings)
    if has_finding or len(history.snapshots) < _FEWEST_SNAPSHOTS or not can_judge(history):
        return []
    case = Case(history)
    curves = case.curves
    if not any(curve.gain > NOISES * curve.noise for curve in (curves.native, curves.blocks)):
        return []
    return [
        Finding("leak", "python", h.bytes_per_second, curves.per_step(h.bytes_per_second), h.expression)
        for h in case.holders
        if h.root in ("module", "frame", "library")
        and (h.still_growing and h.snapshots >= _FEWEST_SNAPSHOTS and h.last_pace >= _LEAST_LAST_PACE)
        and not (h.limit_items or h.reserved_bytes)
        and h.bytes_per_second * curves.seconds >= _LEAST_FAINT_BYTES
    ]
