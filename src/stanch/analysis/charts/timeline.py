"""One process's meters and accounts over its run."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, groupby, pairwise

from stanch.analysis.charts.thinning import thin
from stanch.analysis.findings.peaks import whole_bytes
from stanch.analysis.heap import accounts
from stanch.analysis.meters.curves import Curve, Curves
from stanch.model import meters
from stanch.model.charts import Basis, Chart, Fit, Line, Point
from stanch.model.diagnosis import Peak
from stanch.model.records import Sample, Snapshot

_MOST_ACCOUNTS = 7  # More colours cannot be told apart.
_MOST_COLLECTIONS = 200  # More marks merge into a bar.
_FORECAST_SHARE = 0.3  # Of the stretch that was fitted.
_NEAR_LIMIT_SHARE = 0.5  # A limit that is further away would flatten the curve.
_ALLOCATORS = {
    meters.RESIDENT_BYTES: "resident, without files",
    meters.MALLOC_USED_BYTES: "malloc, in use",
    meters.MALLOC_FREE_BYTES: "malloc, free",
    meters.SHARED_BYTES: "shared",
    meters.POOL_PREFIX: "library pools",
}
_DEVICES = {
    meters.DEVICE_LIVE_PREFIX: "live",
    meters.DEVICE_RESERVED_PREFIX: "reserved",
    meters.DEVICE_PROCESS_PREFIX: "driver's count",
    meters.DEVICE_COUNTER_PREFIX: "Windows' count",
}
_COUNTS = {
    "Python blocks": {meters.PYTHON_BLOCKS: "blocks"},
    "Threads and descriptors": {meters.THREADS: "threads", meters.DESCRIPTORS: "descriptors"},
}


class Timeline:
    """A trial is charted by step, since stanch sets its pace. Any other process is charted by time."""

    def __init__(self, samples: Sequence[Sample], is_trial: bool, most_points: int) -> None:
        self._is_trial, self._most_points = is_trial, most_points
        ordered = sorted(samples, key=lambda sample: sample.seconds)
        stepped = [index for index, sample in enumerate(ordered) if meters.STEPS in sample.meters]
        self._is_by_step = is_trial and any(sample.meters.get(meters.STEPS) for sample in ordered)
        self._samples = ordered[stepped[0] : stepped[-1] + 1] if self._is_by_step else ordered
        self._times = [sample.seconds for sample in self._samples]
        steps = accumulate((sample.meters.get(meters.STEPS, 0.0) for sample in self._samples), max)
        self._places = list(steps) if self._is_by_step else self._times

    def charts(
        self, snapshots: Sequence[Snapshot], peak: Peak | None, leaking: Curves | None, limit_bytes: int | None
    ) -> tuple[Chart, ...]:
        blank = Chart("", (), True, self._is_by_step, self._own_intervals())
        resident = self._line("resident", lambda s: whole_bytes(s) if meters.RESIDENT_BYTES in s.meters else None)
        lines = [resident, *self._accounts(snapshots, "total_bytes")]
        if peak and limit_bytes and peak.bytes >= _NEAR_LIMIT_SHARE * limit_bytes:
            lines.append(Line("limit", ((self._places[0], limit_bytes), (self._places[-1], limit_bytes)), "model"))
        top = (self._place(peak.seconds), peak.bytes) if peak else None
        memory = replace(blank, title="Memory", lines=_drawn(lines), peak=top, end=self._places[-1])
        memory = replace(memory, collections=self._collections())
        allocators = replace(blank, title="Allocators", lines=self._meters(_ALLOCATORS))
        if leaking and leaking.resident.speed:
            last = leaking.samples[-1]
            mapped = whole_bytes(replace(last, meters=last.meters | {meters.RESIDENT_BYTES: 0}))
            memory = self._with_fit(memory, leaking, leaking.resident, "resident", mapped)
        elif leaking and leaking.native.speed:
            allocators = self._with_fit(allocators, leaking, leaking.native, "in use", 0.0)
        on_devices = _drawn([*self._meters(_DEVICES), *self._accounts(snapshots, "device_bytes")])
        found = [memory, replace(blank, title="Device memory", lines=on_devices), allocators]
        found += [replace(blank, title=name, lines=self._meters(of), is_bytes=False) for name, of in _COUNTS.items()]
        return tuple(chart for chart in found if chart.lines)

    def _place(self, seconds: float) -> float:
        if not self._is_by_step:
            return seconds
        return self._places[min(bisect_left(self._times, seconds), len(self._places) - 1)]

    def _line(self, name: str, read: Callable[[Sample], float | None]) -> Line:
        readings = zip(self._places, map(read, self._samples), strict=True)
        return Line(name, thin([(place, value) for place, value in readings if value is not None], self._most_points))

    def _meters(self, names: dict[str, str]) -> tuple[Line, ...]:
        def line(meter: str) -> Line:
            return self._line(names[meter], lambda sample: meters.total(sample.meters, meter))

        return _drawn([line(meter) for meter in names])

    def _accounts(self, snapshots: Sequence[Snapshot], field: str) -> list[Line]:
        """Those with the largest share of the memory or of its growth. What grows lies on top, where it shows."""
        snapshots = list({self._place(snapshot.seconds): snapshot for snapshot in snapshots}.values())
        if not snapshots or not any(getattr(node, field) for node in snapshots[-1].nodes):
            return []
        found = [(name, sizes) for (name, _), sizes in accounts.over_time(snapshots, field, self._is_trial).items()]
        whole = [sum(column) for column in zip(*(sizes for _, sizes in found), strict=True)]
        gained = sum(max(0, sizes[-1] - sizes[0]) for _, sizes in found)

        def share(sizes: list[int]) -> float:
            return max(sizes[-1] / (whole[-1] or 1), (sizes[-1] - sizes[0]) / (gained or 1))

        named = sorted((a for a in found if a[0] != accounts.REST), key=lambda a: -share(a[1]))[:_MOST_ACCOUNTS]
        named.sort(key=lambda account: account[1][-1] - account[1][0])
        rest = [total - sum(sizes[index] for _, sizes in named) for index, total in enumerate(whole)]
        places = [self._place(snapshot.seconds) for snapshot in snapshots]
        return [
            Line(name, tuple((place, max(0, size)) for place, size in zip(places, sizes, strict=True)), "account")
            for name, sizes in [(accounts.REST, rest), *named]
        ]

    def _own_intervals(self) -> tuple[Point, ...]:
        runs = groupby(range(len(self._samples)), key=lambda index: meters.DISTURBED in self._samples[index].meters)
        disturbed = [list(indexes) for is_disturbed, indexes in runs if is_disturbed]
        return tuple((self._places[indexes[0]], self._places[indexes[-1]]) for indexes in disturbed)

    def _collections(self) -> tuple[float, ...]:
        counts = [(s.seconds, n) for s in self._samples if (n := s.meters.get(meters.FULL_COLLECTIONS)) is not None]
        found = [self._place(when) for (_, before), (when, after) in pairwise(counts) if after > before]
        return tuple(found[:: 1 + len(found) // _MOST_COLLECTIONS])

    def _with_fit(self, chart: Chart, curves: Curves, curve: Curve, basis: Basis, offset_bytes: float) -> Chart:
        slope = curves.per_step(curve.speed) if self._is_by_step else curve.speed
        start, end = self._place(curve.since_seconds), self._place(curves.end_seconds)
        if not slope or curve.level is None or end <= start:
            return chart
        level, ahead = curve.level + offset_bytes, _FORECAST_SHARE * (end - start)
        fit = Line("fit", ((start, level - slope * (end - start)), (end, level)), "model")
        forecast = Line("forecast", ((end, level), (end + ahead, level + slope * ahead)), "model")
        return replace(chart, lines=(*chart.lines, fit, forecast), fit=Fit(basis, slope))


def _drawn(lines: Sequence[Line]) -> tuple[Line, ...]:
    return tuple(line for line in lines if any(value for _, value in line.points))
