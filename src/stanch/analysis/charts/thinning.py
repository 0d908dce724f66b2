"""Fewer points for the same picture."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from stanch.model.charts import Point

_value = itemgetter(1)


def thin(points: Sequence[Point], most: int) -> tuple[Point, ...]:
    """Keep both ends, and the highest and the lowest point of each stretch: a spike may be the answer."""
    single = [max(alike, key=_value) for _, alike in groupby(points, key=itemgetter(0))]
    if len(single) > most:
        length = 1 + 2 * len(single) // most
        stretches = [single[start : start + length] for start in range(0, len(single), length)]
        extremes = {pick(stretch, key=_value) for stretch in stretches for pick in (min, max)}
        single = sorted({single[0], *extremes, single[-1]})
    last = len(single) - 1
    return tuple(p for i, p in enumerate(single) if i in (0, last) or not single[i - 1][1] == p[1] == single[i + 1][1])
