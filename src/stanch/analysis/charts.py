"""Choose and thin the curves that a page shows."""

from collections.abc import Sequence
from itertools import pairwise

from stanch.analysis.findings.case import Case, can_judge
from stanch.model import meters
from stanch.model.charts import Chart, Line, ProcessCharts
from stanch.model.diagnosis import ALARMS, Diagnosis
from stanch.model.records import History, Recording, Sample

_MOST_CHARTED = 6
_MOST_POINTS = 1200
_MOST_COLLECTIONS = 200
_FORECAST_SHARE = 0.3
_MEMORY = {
    meters.RESIDENT_BYTES: "resident",
    meters.MALLOC_USED_BYTES: "malloc, in use",
    meters.MALLOC_FREE_BYTES: "malloc, free",
    meters.SHARED_BYTES: "shared",
    meters.POOL_PREFIX: "library pools",
}
_OTHERS = (
    (
        "Device memory",
        True,
        {
            meters.DEVICE_LIVE_PREFIX: "live",
            meters.DEVICE_RESERVED_PREFIX: "reserved",
            meters.DEVICE_PROCESS_PREFIX: "driver's count",
        },
    ),
    ("Python blocks", False, {meters.PYTHON_BLOCKS: "blocks"}),
    ("Threads and descriptors", False, {meters.THREADS: "threads", meters.DESCRIPTORS: "descriptors"}),
)


def charts_of(recording: Recording, diagnosis: Diagnosis) -> list[ProcessCharts]:
    named = [pid for finding in diagnosis.findings for pid in finding.pids]
    histories = [history for history in recording.histories if history.samples]
    histories.sort(key=lambda history: (history.process.pid not in named, not history.process.is_root))
    return [_process(history, diagnosis, rank < _MOST_CHARTED) for rank, history in enumerate(histories)]


def _process(history: History, diagnosis: Diagnosis, is_charted: bool) -> ProcessCharts:
    process, samples = history.process, history.samples
    charts: list[Chart] = []
    if is_charted:
        shown = samples[:: 1 + len(samples) // _MOST_POINTS]
        seconds = tuple(sample.seconds for sample in shown)
        charts = [_memory(history, shown, diagnosis)]
        charts += [Chart(title, is_bytes, seconds, _lines(shown, names)) for title, is_bytes, names in _OTHERS]
    peak = max((s.meters[meters.RESIDENT_BYTES] for s in samples if meters.RESIDENT_BYTES in s.meters), default=None)
    lifetime = samples[-1].seconds - samples[0].seconds
    drawn = tuple(chart for chart in charts if chart.lines)
    return ProcessCharts(process.name, process.pid, process.trial, lifetime, peak, len(history.snapshots), drawn)


def _lines(samples: Sequence[Sample], names: dict[str, str], padding: int = 0) -> tuple[Line, ...]:
    lines = [
        Line(name, (*(meters.total(s.meters, meter) for s in samples), *[None] * padding))
        for meter, name in names.items()
    ]
    return tuple(line for line in lines if any(line.values))


def _memory(history: History, shown: Sequence[Sample], diagnosis: Diagnosis) -> Chart:
    seconds = [sample.seconds for sample in shown]
    counted = [
        (s.seconds, s.meters[meters.FULL_COLLECTIONS]) for s in history.samples if meters.FULL_COLLECTIONS in s.meters
    ]
    collections = [when for (_, before), (when, after) in pairwise(counted) if after > before]
    collections = collections[:: 1 + len(collections) // _MOST_COLLECTIONS]
    is_leaking = any(f.kind in ALARMS and history.process.pid in f.pids for f in diagnosis.findings)
    curves = Case(history).curves if is_leaking and can_judge(history) else None
    curve = curves and next((c for c in (curves.resident, curves.native) if c.speed and c.level), None)
    if not curves or not curve or curve.level is None:
        return Chart("Memory", True, tuple(seconds), _lines(shown, _MEMORY), tuple(collections))
    end, level = curves.end_seconds, curve.level
    seconds.append(seconds[-1] + _FORECAST_SHARE * curves.seconds)
    last_fitted = max(when for when in seconds if when <= end)
    fit = [level + curve.speed * (when - end) if curve.since_seconds <= when <= end else None for when in seconds]
    forecast = [level + curve.speed * (when - end) if when >= last_fitted else None for when in seconds]
    lines = (*_lines(shown, _MEMORY, 1), Line("fit", tuple(fit), True), Line("forecast", tuple(forecast), True))
    return Chart("Memory", True, tuple(seconds), lines, tuple(collections))
