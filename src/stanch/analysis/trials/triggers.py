"""What makes it grow, from trials that each change one thing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean

from stanch.analysis.meters.totals import Total
from stanch.model import meters
from stanch.model.diagnosis import Trigger, listed
from stanch.model.records import Sample

_GONE_SHARE = 0.2
_HOT = 1.3  # Times the mean growth, in both rounds.
_HOT_INPUTS_SHARE = 0.7
_HOT_GROWTH_SHARE = 0.75
_INPUTS_LISTED = 5


@dataclass(frozen=True)
class _Repeat:
    index: int
    first: float
    second: float
    raised: float


def find(
    total: Total, per_step: float, repeats: Sequence[Sample], old_shapes: Sequence[Sample], distinct_shapes: int
) -> tuple[Trigger | None, str | None]:
    """`per_step` is the growth of the unchanged workload."""
    inputs = _repeats(total, repeats)
    if not inputs:
        return None, None
    mean = fmean(repeat.second for repeat in inputs)
    if mean >= _GONE_SHARE * per_step:
        # Resident memory moves in jumps that belong to no one input.
        return _which_inputs(inputs, mean, math.inf if total is Total.RESIDENT else total.readable / 100)
    detail = f"a repeated input grows {max(0.0, mean) / per_step:.0%} as much"
    if distinct_shapes <= 1:
        return "new-values", detail
    with_old_shapes = total.per_step(old_shapes)
    if with_old_shapes is None:
        return None, f"new inputs: {detail}, but too few share a shape to tell new values from new shapes"
    share = max(0.0, with_old_shapes) / per_step
    return "new-values" if share >= _GONE_SHARE else "new-shapes", f"{detail}, and new values in old shapes {share:.0%}"


def _repeats(total: Total, samples: Sequence[Sample]) -> list[_Repeat]:
    found = []
    for index, group in groupby((s.meters for s in samples if meters.INPUT in s.meters), lambda m: m[meters.INPUT]):
        rounds = list(group)
        readings = [reading for values in rounds if (reading := total.read(values)) is not None]
        if len(readings) == 3 and (steps := rounds[2][meters.STEPS] - rounds[1][meters.STEPS]):
            first, second = (readings[1] - readings[0]) / steps, (readings[2] - readings[1]) / steps
            found.append(_Repeat(int(index), first, second, rounds[0][meters.RAISED]))
    return found


def _which_inputs(inputs: list[_Repeat], mean: float, least: float) -> tuple[Trigger, str]:
    hot = [repeat for repeat in inputs if min(repeat.first, repeat.second) >= max(_HOT * mean, least)]
    explained = sum(repeat.second for repeat in hot) / (mean * len(inputs))
    if not hot or len(hot) > _HOT_INPUTS_SHARE * len(inputs) or explained < _HOT_GROWTH_SHARE:
        return "every-step", "it grows with a repeated input too"
    numbers = listed([repeat.index + 1 for repeat in hot], _INPUTS_LISTED)
    detail = f"{len(hot)} of the first {len(inputs)} inputs ({len(hot) / len(inputs):.0%}): numbers {numbers}"
    others = sorted(repeat.raised for repeat in inputs if repeat not in hot)
    if min(repeat.raised for repeat in hot) > others[int(0.9 * len(others))]:
        return "errors", f"{detail}, for which an exception is raised"
    return "some-inputs", detail
