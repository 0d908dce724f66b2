"""Compare the results of a treated trial with those of the unchanged workload, step by step."""

import math
from dataclasses import dataclass

from stanch.model.records import Uncompared
from stanch.trials.runner.result_log import RECORD
from stanch.trials.runner.values import TOLERANCE

_ROUNDS_COMPARED = 2  # The steps after a remedy has acted are the ones that it can corrupt.
_DEVIATIONS = 4  # Of a difference between two counts. Chance gives more once in 30,000 times.


@dataclass(frozen=True)
class Comparison:
    has_changed: bool | None
    uncompared: Uncompared | None = None


def differences(first: bytes, second: bytes) -> int:
    """Count the steps whose results differ, in two of the logs that `runner.result_log` writes."""
    pairs = zip(_records(first), _records(second), strict=False)
    return sum(a[0] != b[0] or abs(a[1] - b[1]) > TOLERANCE for a, b in pairs)


def compare(reference: bytes, treated: bytes, control: bytes, period_steps: int) -> Comparison:
    """`control` is a second untreated trial, which is needed only to tell whether a difference is the remedy's."""
    treated = treated[: len(reference)]
    if differences(reference, treated):
        control = control[: len(treated)]
        changed, chance = differences(reference, treated[: len(control)]), differences(reference, control)
        if not chance:  # A control that ended early cannot excuse a later difference.
            return Comparison(True)
        is_beyond_chance = changed - chance > _DEVIATIONS * math.sqrt(changed + chance)
        return Comparison(True) if is_beyond_chance else Comparison(None, "varying")
    records = _records(treated)
    if len(records) < _ROUNDS_COMPARED * period_steps:
        return Comparison(None, "too few")
    if any(has_unread for *_, has_unread in records):
        return Comparison(None, "unreadable")
    return Comparison(False) if any(has_content for _, _, has_content, _ in records) else Comparison(None, "none")


def _records(log: bytes) -> list[tuple[int, float, bool, bool]]:
    return list(RECORD.iter_unpack(log[: len(log) - len(log) % RECORD.size]))
