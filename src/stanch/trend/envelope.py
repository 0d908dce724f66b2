"""The lower envelope of a series: what is left once each step's passing needs are taken away."""

from collections.abc import Sequence
from itertools import accumulate

Point = tuple[float, float]
"""Work done, and a meter's reading. Work never decreases along a series."""


def lowest(points: Sequence[Point], bins: int) -> list[Point]:
    """Return the lowest point in each of so many equal stretches of work."""
    start, span = points[0][0], points[-1][0] - points[0][0]
    lows: dict[int, Point] = {}
    for point in points:
        index = min(int((point[0] - start) / span * bins), bins - 1) if span else 0
        if index not in lows or point[1] < lows[index][1]:
            lows[index] = point
    return list(lows.values())


def floor(points: Sequence[Point]) -> list[Point]:
    """Return the level that the series never again goes below."""
    levels = list(accumulate((y for _, y in reversed(points)), min))[::-1]
    return [(x, level) for (x, _), level in zip(points, levels, strict=True)]


def largest_fall(points: Sequence[Point]) -> float:
    ys = [y for _, y in points]
    return max((peak - y for peak, y in zip(accumulate(ys, max), ys, strict=True)), default=0.0)
