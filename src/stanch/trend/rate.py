"""The slope of a lower envelope, with an interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, linear_regression, stdev

from stanch.trend.envelope import Point

CONFIDENCE = 0.95
# Student's t at 97.5%, by degrees of freedom from 1. The last serves for more, and errs wide.
_T_QUANTILES = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


@dataclass(frozen=True)
class Rate:
    value: float
    low: float
    high: float

    def scaled(self, factor: float) -> "Rate":
        return Rate(self.value * factor, self.low * factor, self.high * factor)

    def __add__(self, other: "Rate") -> "Rate":
        return Rate(self.value + other.value, self.low + other.low, self.high + other.high)


def estimate(points: Sequence[Point]) -> Rate:
    """Fit a line to three or more points.

    Noise may sit on each reading, or add up from step to step, as when only some inputs leak.
    Each kind has its own standard error, and the interval uses the larger.
    """
    xs, ys = zip(*points, strict=True)
    slope, intercept = linear_regression(xs, ys)
    freedom = len(points) - 2
    middle = fmean(xs)
    residual = sum((y - slope * x - intercept) ** 2 for x, y in points) / freedom
    reading_error = math.sqrt(residual / sum((x - middle) ** 2 for x in xs))
    steps = [(y1 - y0 - slope * (x1 - x0)) / math.sqrt(x1 - x0) for (x0, y0), (x1, y1) in pairwise(points) if x1 > x0]
    # A fitted line follows a random walk a fifth less closely, in variance, than its two ends do.
    walk_error = stdev(steps) * math.sqrt(1.2 / (xs[-1] - xs[0])) if len(steps) > 1 else 0.0
    margin = _T_QUANTILES[min(freedom, len(_T_QUANTILES)) - 1] * max(reading_error, walk_error)
    return Rate(slope, slope - margin, slope + margin)
