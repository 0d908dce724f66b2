"""Decide whether a series keeps rising, rose and stopped, or never rose.

Its floor is read as a run of rises. Smooth growth has many, and a leak on a rare path a few. Both go on if the last
wait and the later pace are what the earlier rises lead one to expect, and have stopped if that wait is far too long.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, count, pairwise
from statistics import fmean
from typing import Literal

from stanch.trend import envelope
from stanch.trend.envelope import Point
from stanch.trend.rate import Rate, estimate

Shape = Literal["unknown", "flat", "rising", "slowing", "stairs", "saturated"]
"""`slowing` is undecided. `stairs` are too few rises to have a pace."""

FEWEST_POINTS = 10
_BINS = 24  # Enough to see a plateau of a tenth, and few enough that each holds a step's low point.
_RATE_BINS = 8  # Few enough that neighbours' errors are close to independent.
_TAIL_RATIO = 0.7  # Each tail that is tried leaves out more of a warm-up, or of the time before a leak began.
_CLEAR_OF_NOISE = 2.5  # A gain must be this many times the largest fall beside it.
_LARGEST_TOOTH = 20.0  # An earlier fall of more than so many times a long tail's gain is of something else.
_FEWEST_RISES = 3.2  # Three can be three caches. Unequal rises count for less than their number.
_LEAST_PACE_KEPT = 0.72  # A logarithm keeps 0.71 of its pace over the second half of a run.
_SPENT_SHARE = 0.08  # Of the gain, in the second half. Ten random rises leave less once in a thousand times.
_NOTHING = 0.01  # As a share of the whole gain.
_UNLIKELY = 0.01  # The chance of the last wait, had the rises gone on, below which they have stopped.
_DOUBLING = 1.4, 3.0  # Tables grow by half or double, and the bins blur that.


@dataclass(frozen=True)
class Trend:
    shape: Shape
    gain: float = 0.0
    """Of the lower envelope, over the whole series."""
    rate: Rate | None = None
    """Per unit of work, since `start`. A rising series has one, and a slowing one may."""
    start: float = 0.0
    noise: float = 0.0
    """The largest fall of the lower envelope."""


def fit(points: Sequence[Point], least_gain: float) -> Trend:
    """Judge a series, in which a gain of less than `least_gain` does not count."""
    if len(points) < FEWEST_POINTS or points[-1][0] <= points[0][0]:
        return Trend("unknown")
    lows = _lows(points)
    floor = envelope.floor(lows)
    gain, noise = _gain(floor), envelope.largest_fall(lows)
    for share in (_TAIL_RATIO**power for power in count()):
        tail = _tail(points, share)
        # The shorter a tail, the more of them there are to look like a rise by chance.
        if len(tail) < FEWEST_POINTS * min(max(1, 0.25 / share), 4) or tail[0][0] == tail[-1][0]:
            break
        is_short = share < _TAIL_RATIO**2
        if _keeps_rising(tail, _lows(points, round(_BINS / share)) if is_short else lows, least_gain, is_short):
            rate = _rate(tail)
            if rate.low > 0:
                return Trend("rising", gain, rate, tail[0][0], noise)
    if gain < max(least_gain, _CLEAR_OF_NOISE * noise):
        return Trend("flat", gain, noise=noise)
    fine = envelope.floor(_lows(points, 4 * _BINS))
    if doubling := _rate_of_doubling(fine):
        return Trend("rising", gain, doubling, points[0][0], noise)
    # A plateau that swings ends at any point of a swing.
    if _has_stopped(fine) or _gain(floor, 0.5) <= max(_SPENT_SHARE * gain, noise):
        return Trend("saturated", gain, noise=noise)
    half = _tail(points, 0.5)
    if len(half) < FEWEST_POINTS or max(_rises(floor), _rises(_tail(floor, 0.5))) < _FEWEST_RISES:
        has_just_risen = _gain(floor, 1 - 2 / _BINS) >= 2 / _BINS * gain
        return Trend("slowing" if has_just_risen else "stairs", gain, noise=noise)
    return Trend("slowing", gain, _rate(half), half[0][0], noise)


def _keeps_rising(tail: Sequence[Point], all_lows: list[Point], least_gain: float, is_short: bool) -> bool:
    lows = _lows(tail)
    floor = _without_lone_jump(envelope.floor(lows))
    gain = _gain(floor)
    if gain < max(least_gain, _CLEAR_OF_NOISE * envelope.largest_fall(lows)):
        return False
    earlier = [point for point in all_lows if point[0] <= lows[0][0]] + lows[:1]
    if gain / _CLEAR_OF_NOISE < envelope.largest_fall(earlier) < (math.inf if is_short else _LARGEST_TOOTH * gain):
        return False  # It may be the last tooth of a saw.
    before = [y for x, y in earlier if x >= 2 * tail[0][0] - tail[-1][0]]
    if is_short and gain < 2 * (floor[0][1] - min(before)):
        return False  # Any smooth curve looks straight in a short tail, so it must have sped up there.
    return _rises(floor) >= _FEWEST_RISES and _keeps_pace(floor) and not _has_stopped(floor)


def _keeps_pace(floor: list[Point]) -> bool:
    """Where memory comes in jumps, chance decides how many fall in each half. That much is forgiven."""
    steps = _steps(floor)
    is_jumpy = sum(step <= _NOTHING * max(steps) for step in steps[: len(steps) // 2]) >= len(steps) / 6
    chance = math.sqrt(len(steps) * fmean((b - a) ** 2 for a, b in pairwise(steps)) / 2) if is_jumpy else 0.0
    late = _gain(floor, 0.5)
    return late + min(chance, late) >= _LEAST_PACE_KEPT * (_gain(floor) - late)


def _has_stopped(floor: list[Point]) -> bool:
    """Tell whether the last wait is longer than random rises would leave, or than evenly spaced ones ever did."""
    top = floor[-1][1] - 2 * _NOTHING * _gain(floor)  # A plateau still creeps a little.
    reached = next(x for x, y in floor if y >= top)
    times = [*(x for x, _ in _jumps(floor) if x < reached), reached]
    span, wait = floor[-1][0] - floor[0][0], floor[-1][0] - times[-1]
    waits = [b - a for a, b in pairwise(times)]
    is_even = len(waits) >= FEWEST_POINTS and wait >= max(2 * max(waits), span / FEWEST_POINTS)
    return is_even or (1 - wait / span) ** len(times) < _UNLIKELY


def _rate_of_doubling(floor: list[Point]) -> Rate | None:
    """A table that doubles when it is full jumps twice as far each time, after twice the wait."""
    jumps = [(x, rise) for x, rise in _jumps(floor) if rise >= 4 * _NOTHING * _gain(floor)][-4:]
    waits, rises = [b[0] - a[0] for a, b in pairwise(jumps)], [rise for _, rise in jumps]
    ratios = [b / a for series in (waits, rises) for a, b in pairwise(series)]
    if len(jumps) < 4 or not all(_DOUBLING[0] <= ratio <= _DOUBLING[1] for ratio in ratios):
        return None
    pace = rises[-1] / waits[-1]  # The table is half full after a jump, so its entries come at down to half of this.
    return Rate(0.75 * pace, pace / 2, pace) if floor[-1][0] - jumps[-1][0] <= _DOUBLING[1] * waits[-1] else None


def _jumps(floor: list[Point]) -> list[Point]:
    """Return where the floor has risen by more than nothing, and by how much."""
    found, level, nothing = [], floor[0][1], _NOTHING * _gain(floor)
    for x, y in floor:
        if y - level > nothing:
            found.append((x, y - level))
            level = y
    return found or [floor[0]]


def _rises(floor: Sequence[Point]) -> float:
    """Return the number of equal rises that would be as concentrated as these are."""
    steps = _steps(floor)
    return sum(steps) ** 2 / (sum(step**2 for step in steps) or 1.0)


def _steps(points: Sequence[Point]) -> list[float]:
    return [y1 - y0 for (_, y0), (_, y1) in pairwise(points)]


def _lows(points: Sequence[Point], bins: int = _BINS) -> list[Point]:
    is_smooth = all(a[1] <= b[1] for a, b in pairwise(points))
    return envelope.lowest(points, min(bins, len(points) // (1 if is_smooth else 2)))


def _tail(points: Sequence[Point], share: float) -> Sequence[Point]:
    start = points[-1][0] - share * (points[-1][0] - points[0][0])
    return [point for point in points if point[0] >= start] if share < 1 else points


def _rate(points: Sequence[Point]) -> Rate:
    lows = envelope.lowest(points, _RATE_BINS)
    return estimate(_without_lone_jump(lows if len(lows) > 2 else list(points)))


def _without_lone_jump(points: list[Point]) -> list[Point]:
    """Cut down a single rise that outweighs all others, such as a lazy import beside a small leak."""
    rises = _steps(points)
    if len(rises) < 2 or 2 * max(rises) <= sum(map(abs, rises)):
        return points
    rises[rises.index(max(rises))] = sorted(rises)[len(rises) // 2]
    return list(zip((x for x, _ in points), accumulate(rises, initial=points[0][1]), strict=True))


def _gain(floor: list[Point], from_share: float = 0.0) -> float:
    work = floor[0][0] + from_share * (floor[-1][0] - floor[0][0])
    for (x0, y0), (x1, y1) in pairwise(floor):
        if work < x1:
            return floor[-1][1] - y0 - (y1 - y0) * (work - x0) / (x1 - x0)
    return 0.0
