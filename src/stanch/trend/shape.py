"""Decide whether a series keeps rising, rose and stopped, or never rose."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal

from stanch.trend import envelope
from stanch.trend.envelope import Point
from stanch.trend.rate import Rate, estimate

Shape = Literal["unknown", "flat", "rising", "slowing", "stairs", "saturated"]

FEWEST_POINTS = 10
_BINS = 24
_POINTS_PER_BIN = 2
_RATE_BINS = 8  # Few enough that neighbours' errors are close to independent.

_LONG_TAILS = (1.0, 0.75, 0.5)  # The later ones leave out a warm-up.
_SHORT_TAILS = (0.35, 0.25, 0.125)  # For a leak that starts late. Any smooth curve looks straight in these.
_TINY_TAILS = tuple(0.125 * 0.6**power for power in range(1, 18))  # For the last minutes of a week.
_FEWEST_TINY_TAIL_POINTS = 40
_LATE_START_SPEEDUP = 2.0

_CLEAR_OF_NOISE = 2.5  # A gain must be this many times the largest fall beside it.
_SAME_TOOTH = (0.4, 20.0)  # An earlier fall of so many times a tail's gain may be the last tooth of one saw.
_FEWEST_RISES = 4
_MOST_IN_FEW_RISES = 0.77  # Four equal stairs have 0.75 of their gain in the largest three.
_LEAST_SHARE_PER_THIRD = 0.13
_LEAST_PACE_KEPT = 0.72  # A logarithm keeps 0.71 of its pace over the second half of a run.
_SPENT_PACE = 0.2
_NOTHING = 0.01  # As a share of the whole gain.
_LEAST_PLATEAU = 0.12  # As a share of the stretch judged.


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
    gain, noise = floor[-1][1] - floor[0][1], envelope.largest_fall(lows)
    for share in _LONG_TAILS + _SHORT_TAILS + _TINY_TAILS:
        tail = _tail(points, share)
        if len(tail) < (_FEWEST_TINY_TAIL_POINTS if share in _TINY_TAILS else FEWEST_POINTS):
            break
        # Earlier teeth are looked for at the tail's own scale.
        history = lows if share in _LONG_TAILS else _lows(points, round(_BINS / share))
        if _keeps_rising(tail, history, least_gain, share not in _LONG_TAILS):
            return Trend("rising", gain, _rate(tail), tail[0][0], noise)
    if gain < max(least_gain, _CLEAR_OF_NOISE * noise):
        return Trend("flat", gain, noise=noise)

    late = _gain_between(floor, 0.5, 1.0)
    if _ends_in_plateau(floor) or late <= _SPENT_PACE * _gain_between(floor, 0.0, 0.5):
        return Trend("saturated", gain, noise=noise)
    half = _tail(points, 0.5)
    if _rises(_tail(floor, 0.5), late) < _FEWEST_RISES or len(half) < FEWEST_POINTS:
        has_just_risen = _gain_between(floor, 1 - _LEAST_PLATEAU, 1.0) >= _LEAST_PLATEAU * gain
        return Trend("slowing" if has_just_risen else "stairs", gain, noise=noise)
    return Trend("slowing", gain, _rate(half), half[0][0], noise)


def _keeps_rising(tail: Sequence[Point], all_lows: list[Point], least_gain: float, is_short: bool) -> bool:
    lows = _lows(tail)
    floor = _without_lone_jump(envelope.floor(lows))
    gain = floor[-1][1] - floor[0][1]
    if gain < max(least_gain, _CLEAR_OF_NOISE * envelope.largest_fall(lows)):
        return False

    start = tail[0][0]
    earlier = [point for point in all_lows if point[0] <= lows[0][0]] + lows[:1]
    if _SAME_TOOTH[0] * gain < envelope.largest_fall(earlier) < (float("inf") if is_short else _SAME_TOOTH[1] * gain):
        return False
    before = [y for x, y in earlier if x >= start - (tail[-1][0] - start)]
    if is_short and gain < _LATE_START_SPEEDUP * (floor[0][1] - min(before)):
        return False

    thirds = [_gain_between(floor, part / 3, (part + 1) / 3) for part in range(3)]
    return (
        sum(sorted(y1 - y0 for (_, y0), (_, y1) in pairwise(floor))[1 - _FEWEST_RISES :]) <= _MOST_IN_FEW_RISES * gain
        and min(thirds) >= _LEAST_SHARE_PER_THIRD * gain
        and len(floor) > _FEWEST_RISES
        and _keeps_pace(floor)
        and not _ends_in_plateau(floor)
    )


def _keeps_pace(floor: list[Point]) -> bool:
    # Where a stair falls decides which half gets it, so one stair's height is forgiven.
    rises = sorted(y1 - y0 for (_, y0), (_, y1) in pairwise(floor))
    stair = (
        rises[-1] if rises[len(rises) // 4] <= _NOTHING * rises[-1] and rises[-1] <= 2 * rises[-_FEWEST_RISES] else 0.0
    )
    return _gain_between(floor, 0.5, 1.0) + stair >= _LEAST_PACE_KEPT * _gain_between(floor, 0.0, 0.5)


def _lows(points: Sequence[Point], bins: int = _BINS) -> list[Point]:
    is_smooth = all(a[1] <= b[1] for a, b in pairwise(points))
    return envelope.lowest(points, min(bins, len(points) // (1 if is_smooth else _POINTS_PER_BIN)))


def _tail(points: Sequence[Point], share: float) -> Sequence[Point]:
    start = points[-1][0] - share * (points[-1][0] - points[0][0])
    return [point for point in points if point[0] >= start] if share < 1 else points


def _rate(points: Sequence[Point]) -> Rate:
    lows = envelope.lowest(points, _RATE_BINS)
    return estimate(_without_lone_jump(lows if len(lows) > 2 else list(points)))


def _without_lone_jump(points: list[Point]) -> list[Point]:
    """Cut down a single rise that outweighs all others, such as a lazy import beside a small leak."""
    rises = [y1 - y0 for (_, y0), (_, y1) in pairwise(points)]
    if len(rises) < 2 or 2 * max(rises) <= sum(map(abs, rises)):
        return points
    rises[rises.index(max(rises))] = sorted(rises)[len(rises) // 2]
    return list(zip((x for x, _ in points), accumulate(rises, initial=points[0][1]), strict=True))


def _rises(floor: Sequence[Point], gain: float) -> int:
    return sum(y1 - y0 > _NOTHING * gain for (_, y0), (_, y1) in pairwise(floor))


def _gain_between(floor: list[Point], first_share: float, last_share: float) -> float:
    start, span = floor[0][0], floor[-1][0] - floor[0][0]
    return _level_at(floor, start + last_share * span) - _level_at(floor, start + first_share * span)


def _level_at(floor: list[Point], work: float) -> float:
    for (x0, y0), (x1, y1) in pairwise(floor):
        if work < x1:
            return y0 + (y1 - y0) * (work - x0) / (x1 - x0)
    return floor[-1][1]


def _ends_in_plateau(floor: list[Point]) -> bool:
    """Tell whether the last flat stretch is long, and much longer than any between earlier rises."""
    nothing = _NOTHING * (floor[-1][1] - floor[0][1])
    risen_at = [floor[0]]
    for point in floor:
        if point[1] - risen_at[-1][1] > nothing:
            risen_at.append(point)
    longest_wait = max((x1 - x0 for (x0, _), (x1, _) in pairwise(risen_at[1:])), default=0.0)
    plateau = floor[-1][0] - risen_at[-1][0]
    return plateau >= max(_LEAST_PLATEAU * (floor[-1][0] - floor[0][0]), 1.75 * longest_wait)
