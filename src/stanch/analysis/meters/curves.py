"""Judge each meter of one process against the work done, without stanch's own intervals."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise

from stanch.model import meters
from stanch.model.records import Sample
from stanch.trend.envelope import Point, floor
from stanch.trend.rate import Rate
from stanch.trend.shape import Shape, Trend, fit

Meters = Mapping[str, float]

# The least gain that counts. Below these, interpreters' and libraries' own small caches look like leaks.
LEAST_NATIVE_BYTES = 400_000
LEAST_BLOCKS = 6_000
LEAST_RESIDENT_BYTES = 6_000_000
LEAST_RESIDENT_ALONE_BYTES = 2_000_000  # Where it is the only meter of bytes.
LEAST_THREADS = 8
LEAST_DESCRIPTORS = 16
LEAST_DEVICE_BYTES = 1_000_000
LEAST_DRIVER_BYTES = 32_000_000  # Drivers and caching allocators deal in blocks of 2 to 20 MiB.
_QUIETER_BETWEEN_STEPS = 8

_EDGE_SAMPLES = 4
_MOST_PLACES = 3
_LEAST_COVERAGE = 0.7


@dataclass(frozen=True)
class Curve:
    shape: Shape
    gain: float
    level: float | None
    noise: float
    per_second: Rate | None
    since_seconds: float
    points: list[Point]
    """By time, without stanch's intervals."""
    readings: list[Point]
    """As they were taken."""

    def gain_between(self, start_seconds: float, end_seconds: float) -> float:
        lows = floor(self.readings)
        start, end = (lows[min(bisect_left(lows, (when,)), len(lows) - 1)][1] for when in (start_seconds, end_seconds))
        return end - start

    @property
    def rises(self) -> bool:
        return self.shape == "rising"

    @property
    def clear_gain(self) -> float:
        """The gain, unless it is lost in the noise."""
        return 0.0 if self.shape == "flat" else self.gain

    @property
    def speed(self) -> float:
        return max(0.0, self.per_second.value) if self.per_second and self.rises else 0.0


class Curves:
    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples
        self.start_seconds, self.end_seconds = samples[0].seconds, samples[-1].seconds
        self.seconds = self.end_seconds - self.start_seconds
        self._times = [sample.seconds for sample in samples]
        self.steps = _gained(samples, meters.STEPS)
        self._work = self._steps() if self.steps else self._cpu_seconds()

        self._steps_per_second = self._calm_pace() if self.steps else None
        self.is_between_steps = meters.STEP_SECONDS in samples[-1].meters
        # A server's workers each get a part of the requests, and so a part of the growth.
        self.is_close_look = self.is_between_steps or any(
            meters.total(s.meters, meters.ROUTE_DONE_PREFIX) for s in samples
        )
        quieter = _QUIETER_BETWEEN_STEPS if self.is_close_look else 1
        places = Counter(sample.meters[meters.PLACE] for sample in samples if meters.PLACE in sample.meters)
        self._common_places = [place for place, _ in places.most_common(_MOST_PLACES)]

        # The last argument is the most that a trace or a walk in place leaves behind on that meter.
        self.native = self._judge(meters.native_bytes, LEAST_NATIVE_BYTES / quieter, 3e6)
        self.blocks = self._judge(lambda m: m.get(meters.PYTHON_BLOCKS), LEAST_BLOCKS / quieter, 50_000)
        least_resident = LEAST_RESIDENT_BYTES if self.native.level else LEAST_RESIDENT_ALONE_BYTES
        self.free = self._judge(lambda m: m.get(meters.MALLOC_FREE_BYTES), LEAST_RESIDENT_BYTES, 8e6)
        self.resident = self._judge(lambda m: m.get(meters.RESIDENT_BYTES), least_resident, 16e6)
        self.shared = self._judge(lambda m: m.get(meters.SHARED_BYTES), LEAST_RESIDENT_BYTES, 0)
        self.segments = self._judge(lambda m: m.get(meters.SEGMENT_BYTES), LEAST_RESIDENT_BYTES, 0)
        self.copied = self._judge(_copied_bytes, LEAST_RESIDENT_BYTES, 8e6)
        self.threads = self._judge(lambda m: m.get(meters.THREADS), LEAST_THREADS, 0)
        self.descriptors = self._judge(lambda m: m.get(meters.DESCRIPTORS), LEAST_DESCRIPTORS, 0)
        self.device_live = self._judge(
            lambda m: meters.total(m, meters.DEVICE_LIVE_PREFIX), LEAST_DEVICE_BYTES / quieter, 0
        )
        self.device_reserved = self._judge(
            lambda m: meters.total(m, meters.DEVICE_RESERVED_PREFIX), LEAST_DRIVER_BYTES, 0
        )
        self.device_outside = self._judge(self._outside_frameworks(meters.DEVICE_PROCESS_PREFIX), LEAST_DRIVER_BYTES, 0)
        self.device_counter = self._judge(self._outside_frameworks(meters.DEVICE_COUNTER_PREFIX), LEAST_DRIVER_BYTES, 0)
        self.all = [curve for curve in vars(self).values() if isinstance(curve, Curve)]

    def last(self, meter: str) -> float | None:
        return next((s.meters[meter] for s in reversed(self.samples) if meter in s.meters), None)

    def gained(self, meter: str) -> float | None:
        return _gained(self.samples, meter)

    def pools(self) -> list[str]:
        names = {name for sample in self.samples for name in sample.meters if name.startswith(meters.POOL_PREFIX)}
        return sorted(name.removeprefix(meters.POOL_PREFIX) for name in names)

    def per_step(self, per_second: float | None) -> float | None:
        return per_second / self._steps_per_second if self._steps_per_second and per_second is not None else None

    def at_even_pace(self, seconds: float) -> float:
        """Return when a moment would have come had stanch not slowed the steps."""
        if not self._steps_per_second:
            return seconds
        return self._work[min(bisect_left(self._times, seconds), len(self._work) - 1)] / self._steps_per_second

    def _calm_pace(self) -> float | None:
        pairs = pairwise(zip(self.samples, self._work, strict=True))
        calm = [
            (b.seconds - a.seconds, j - i) for (a, i), (b, j) in pairs if meters.DISTURBED not in a.meters | b.meters
        ]
        seconds = sum(seconds for seconds, _ in calm)
        return sum(steps for _, steps in calm) / seconds if seconds else None

    def _outside_frameworks(self, prefix: str) -> Callable[[Meters], float | None]:
        has_framework = self.device_reserved.level is not None

        def read(values: Meters) -> float | None:
            whole, reserved = meters.total(values, prefix), meters.total(values, meters.DEVICE_RESERVED_PREFIX)
            return None if whole is None or (has_framework and reserved is None) else whole - (reserved or 0)

        return read

    def _steps(self) -> list[float]:
        return list(accumulate((sample.meters.get(meters.STEPS, 0.0) for sample in self.samples), max))

    def _cpu_seconds(self) -> list[float]:
        # Where the probe's share is not known, the next reading of it errs on the side of less work.
        own, probe = [], self.last(meters.PROBE_CPU_SECONDS) or 0.0
        for sample in reversed(self.samples):
            probe = sample.meters.get(meters.PROBE_CPU_SECONDS, probe)
            own.append(sample.meters[meters.CPU_SECONDS] - probe)
        return list(accumulate(reversed(own), max))

    def _judge(self, read: Callable[[Meters], float | None], least_gain: float, most_left_behind: float) -> Curve:
        readings = [(index, value) for index, s in enumerate(self.samples) if (value := read(s.meters)) is not None]
        curve = self._fit(readings, least_gain, most_left_behind)
        if curve.rises or curve.shape == "saturated" or curve.noise < least_gain / 10:
            return curve
        # A step's passing needs can drown a small leak, but are the same each time that it is at the same point.
        for place in self._common_places:
            alike = [
                (index, value) for index, value in readings if self.samples[index].meters.get(meters.PLACE) == place
            ]
            if alike and self._times[alike[-1][0]] - self._times[alike[0][0]] >= _LEAST_COVERAGE * self.seconds:
                clearer = self._fit(alike, least_gain, most_left_behind)
                if clearer.rises and clearer.since_seconds <= self.start_seconds + 0.6 * self.seconds:
                    return clearer
        return curve

    def _fit(self, readings: list[tuple[int, float]], least_gain: float, most_left_behind: float) -> Curve:
        calm, hidden_gain = self._splice(readings, most_left_behind)
        by_work = [(work, value) for work, _, value in calm]
        by_time = [(seconds, value) for _, seconds, value in calm]
        trend, points = fit(by_work, least_gain), by_work
        if trend.shape in ("slowing", "stairs", "saturated", "unknown") and not self.steps:
            # A step's CPU time drifts with the heap's size and with the machine's load.
            second_opinion = fit(by_time, least_gain)
            if second_opinion.shape == "rising" or trend.shape == "unknown":
                trend, points = second_opinion, by_time
        if trend.shape == "flat" and hidden_gain >= max(least_gain, trend.noise):
            trend = replace(trend, shape="saturated")
        level = min((value for _, value in readings[-_EDGE_SAMPLES:]), default=None)
        per_second, rising_seconds = _per_second(trend, points, by_time)
        if trend.rate and self._steps_per_second and points is by_work:
            per_second = trend.rate.scaled(self._steps_per_second)
        since = self.start_seconds if rising_seconds is None else self.end_seconds - rising_seconds
        taken = [(self._times[index], value) for index, value in readings]
        return Curve(trend.shape, trend.gain + hidden_gain, level, trend.noise, per_second, since, by_time, taken)

    def _splice(
        self, readings: list[tuple[int, float]], most_left_behind: float
    ) -> tuple[list[tuple[float, float, float]], float]:
        """Join the undisturbed stretches at their low points, as (work, seconds, value).

        Also return the growth that was cut out and is too large to be stanch's.
        """
        if not most_left_behind and self.steps:  # Neither the meter nor the steps are moved by stanch.
            return [
                (self._work[index], self._times[index], value)
                for index, value in readings
                if meters.DISTURBED not in self.samples[index].meters
            ], 0.0
        disturbances = list(accumulate(meters.DISTURBED in sample.meters for sample in self.samples))
        calm = [(index, value) for index, value in readings if meters.DISTURBED not in self.samples[index].meters]
        stretches = [list(stretch) for _, stretch in groupby(calm, key=lambda reading: disturbances[reading[0]])]
        hidden_gain, edge = 0.0, 1 if self.is_between_steps else _EDGE_SAMPLES
        for before, after in pairwise(stretches):
            low = min(before[-edge:][::-1], key=lambda reading: reading[1])
            del before[before.index(low) + 1 :]
            del after[: after.index(min(after[:edge], key=lambda reading: reading[1]))]
            hidden_gain += max(0.0, after[0][1] - low[1] - most_left_behind)
        joined: list[tuple[float, float, float]] = []
        for stretch in stretches:
            rows = [(self._work[index], self._times[index], value) for index, value in stretch]
            work, seconds, level = (a - b for a, b in zip(joined[-1], rows[0], strict=True)) if joined else (0, 0, 0)
            joined += [(row[0] + work, row[1] + seconds, row[2] + min(level, 0)) for row in rows]
        return joined, hidden_gain


def _per_second(trend: Trend, points: list[Point], by_time: list[Point]) -> tuple[Rate | None, float | None]:
    if trend.rate is None:
        return None, None
    first = bisect_left(points, trend.start, key=lambda point: point[0])
    seconds = by_time[-1][0] - by_time[first][0]
    if seconds <= 0:
        return None, None
    return trend.rate.scaled((points[-1][0] - points[first][0]) / seconds), seconds if first else None


def _gained(samples: Sequence[Sample], meter: str) -> float | None:
    values = [sample.meters[meter] for sample in samples if meter in sample.meters]
    return values[-1] - values[0] if values else None


def _copied_bytes(values: Meters) -> float | None:
    return -values[meters.INHERITED_BYTES] if meters.INHERITED_BYTES in values else None
