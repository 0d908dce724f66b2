"""Compare two runs, holder by holder. A leak is called new or fixed only where the other run would have shown it."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from stanch.analysis.heap.accounts import REST
from stanch.analysis.heap.expressions import NATIVE_CODE
from stanch.analysis.sides import NOISES, Side
from stanch.model import meters
from stanch.model.changes import (
    REGRESSIONS,
    Change,
    Changes,
    Direction,
    Growth,
    Outcome,
    Per,
    Resized,
    Summary,
    is_counted,
)
from stanch.model.diagnosis import Diagnosis, Finding, Layer
from stanch.model.errors import StanchError

_CLEARLY = 1.5  # An interval covers the noise within a run. Two runs also differ in their inputs and their timing.
_BUSY_SHARE = 0.2  # Of a core. A program that uses less may be paced by its own code, and not by the machine.
_SLACK = (
    2  # A meter's gain leaves out the stretches that stanch's own work disturbed, which can be half of a short run.
)
_LEAST_READING_BYTES = 32_000  # malloc's figure can be out by the free chunks that it keeps for a thread.
_VISIBLE_BYTES = 2e6  # Where a diagnosis gives no bound: so much shows even in resident memory alone.
_VISIBLE_COUNT = 16  # Threads or descriptors: a pool's worth.
_MOST_ACCOUNTS = 8
_LEAST_RESIZE_BYTES = 1e6  # Smaller accounts differ with what each run happened to import or cache.


def compare(before: Side, after: Side) -> Changes:
    per: Per = "step" if before.diagnosis.steps and after.diagnosis.steps else "second"
    if per == "second" and (before.is_paced or after.is_paced):
        raise StanchError(
            "trials are compared by their steps, so both recordings need some. `run` counts them with --step"
        )
    changes = []
    for olds, news in _pair(before.leaks, after.leaks):
        change = _change(olds, news, before, after, per)
        if not set(olds + news) <= set(before.faint + after.faint):
            changes.append(change)
        elif change.direction not in ("same", "unknown"):  # Otherwise it may be a small cache, in both.
            changes.append(replace(change, reason="too slow to stand out in one run alone"))
    changes.sort(key=lambda change: get_args(Direction).index(change.direction))
    return Changes(
        outcome=_outcome(changes, before, after),
        before=_summary(before),
        after=_summary(after),
        per=per,
        leaks=tuple(changes),
        accounts=_resized(before.diagnosis, after.diagnosis),
        unseen=tuple(_unseen(before, after)),
    )


def _outcome(changes: list[Change], before: Side, after: Side) -> Outcome:
    directions = {change.direction for change in changes}
    if directions & set(REGRESSIONS):
        return "worse"
    if "unknown" in directions or after.diagnosis.verdict == "inconclusive" or _failed_early(after, before):
        return "undecided"
    return "better" if directions - {"same"} else "same"


def _pair(olds: list[Finding], news: list[Finding]) -> list[tuple[list[Finding], list[Finding]]]:
    """Group the findings that are one leak. One that a run could not name goes with whatever the other has left."""
    groups: list[tuple[list[Finding], list[Finding]]] = []
    for side, findings in enumerate((olds, news)):
        for finding in findings:
            group = next((g for g in groups if any(_is_same_holder(finding, other) for other in g[0] + g[1])), None)
            if group is None:
                groups.append(group := ([], []))
            group[side].append(finding)
    for group in [group for group in groups if not all(group) and not _is_named((group[0] or group[1])[0])]:
        side = 0 if group[1] else 1
        for other in [g for g in groups if g[side] and not g[1 - side] and group[1 - side]]:
            if _sort_of(other[side][0].layer) == _sort_of(group[1 - side][0].layer):
                group[side].extend(other[side])
                other[side].clear()
    return [group for group in groups if any(group)]


def _sort_of(layer: Layer) -> Layer:
    """One holder's bytes can be mostly Python's in one run and mostly native in the next."""
    return "python" if layer == "native" else layer


def _is_named(finding: Finding) -> bool:
    return bool(finding.holder) and not str(finding.holder).startswith((NATIVE_CODE, "unexplained"))


def _is_same_holder(one: Finding, other: Finding) -> bool:
    return _sort_of(one.layer) == _sort_of(other.layer) and _is_on_one_path(one.holder, other.holder)


def _is_on_one_path(one: str | None, other: str | None) -> bool:
    """Two runs may follow one path to different depths."""
    short, long = sorted((one or "", other or ""), key=len)
    return short == long or (bool(short) and bool(re.match(re.escape(short) + r"([.\[]| →)", long)))


def _change(olds: list[Finding], news: list[Finding], before: Side, after: Side, per: Per) -> Change:
    finding = max(news + olds, key=_is_named)
    old = _sum(olds, before, per) if olds else _absence(finding, after, before, per)
    new = _sum(news, after, per) if news else _absence(finding, before, after, per)
    direction: Direction
    if olds and news:
        direction, reason = _pace(old, new, before, after, per)
    elif news:
        reason = _why_unseen(news[0], new, after, old, before, per, "BEFORE")
        direction, old = ("unknown", replace(old, at_most=None)) if reason else ("new", old)
    else:
        reason = _why_unseen(olds[0], old, before, new, after, per, "AFTER")
        direction, new = ("unknown", replace(new, at_most=None)) if reason else ("fixed", new)
    return Change(finding.holder, finding.layer, direction, old, new, reason)


def _sum(findings: list[Finding], side: Side, per: Per) -> Growth:
    rates, lows, highs = [], [], []
    for finding in findings:
        per_second = finding.count_per_second if is_counted(finding.layer) else finding.bytes_per_second
        if not per_second:
            return Growth(finding.kind)
        scale = side.diagnosis.seconds / side.work(per)
        if per == "step" and finding.bytes_per_step and finding.bytes_per_second:
            scale = finding.bytes_per_step / finding.bytes_per_second
        interval = None if is_counted(finding.layer) else finding.bytes_per_second_interval
        low, high = interval or (per_second, per_second)
        rates.append(per_second * scale)
        lows.append(low * scale)
        highs.append(high * scale)
    return Growth(findings[0].kind, sum(rates), (sum(lows), sum(highs)) if lows != highs else None)


def _pace(old: Growth, new: Growth, before: Side, after: Side, per: Per) -> tuple[Direction, str | None]:
    if not old.rate or not new.rate:
        return "unknown", "one of the runs has no rate for it"
    is_faster = new.rate > old.rate
    ratio = max(new.rate / old.rate, old.rate / new.rate)
    (old_low, old_high), (new_low, new_high) = old.interval or (old.rate,) * 2, new.interval or (new.rate,) * 2
    if ratio < _CLEARLY or (new_low <= old_high and old_low <= new_high):
        return "same", None
    idle, busy = (side.cpu_share or 0.0 for side in ((before, after) if is_faster else (after, before)))
    if per == "second" and ratio * idle < _CLEARLY * busy:
        if busy >= _BUSY_SHARE:
            return "same", "it kept pace with the CPU time that each run got"
        return "unknown", "the runs also did that much more or less work. --step compares them per step"
    return "faster" if is_faster else "slower", None


def _absence(leak: Finding, origin: Side, side: Side, per: Per) -> Growth:
    """Say what a run shows of the other run's leak."""
    diagnosis = side.diagnosis
    own = next((finding for finding in diagnosis.findings if _is_named(leak) and _is_same_holder(finding, leak)), None)
    if diagnosis.verdict == "inconclusive" or leak.layer not in side.layers or not side.work(per):
        return Growth(own.kind if own else None)
    if own:  # Its holder has been looked at, and has a limit or is garbage.
        return Growth(own.kind, at_most=None if own.kind in ("inconclusive", "peak") else 0.0)
    return Growth(at_most=_could_hide(leak, origin.diagnosis, diagnosis) / side.work(per))


def _could_hide(leak: Finding, origin: Diagnosis, diagnosis: Diagnosis) -> float:
    """Return the most that the holder of `origin`'s leak can have gained in a run, without a finding of its own."""
    if is_counted(leak.layer):
        return _VISIBLE_COUNT
    visible = diagnosis.smallest_visible_bytes_per_second
    if visible and leak.layer != "device":
        outside = diagnosis.smallest_visible_outside_heap_bytes_per_second if _is_outside_heap(leak, origin) else None
        return min(max(visible, outside or 0.0), _malloc_bound(leak, origin, diagnosis)) * diagnosis.seconds
    others = [finding for finding in diagnosis.findings if _sort_of(finding.layer) == _sort_of(leak.layer)]
    most = _VISIBLE_BYTES + sum(_unexplained(finding, diagnosis.seconds) for finding in others)
    listed = [account for account in diagnosis.accounts if account.holder != REST]
    if _is_named(leak) and any(account.bytes_gained is not None for account in listed):
        # A holder cannot have gained more than it has, and one that is not listed has less than any that is.
        has = sum(account.bytes for account in listed if _is_on_one_path(account.holder, leak.holder))
        return min(most, has + min(account.bytes for account in listed))
    return most


def _malloc_bound(leak: Finding, origin: Diagnosis, diagnosis: Diagnosis) -> float:
    """Where a leak is what moved malloc's figure, the other run's figure bounds its rate more finely than a verdict."""
    grown, flat = (next((t for t in d.trends if t.meter == "native"), None) for d in (origin, diagnosis))
    if not (grown and flat and origin.judged_seconds and diagnosis.judged_seconds) or len(origin.findings) > 1:
        return math.inf
    long, short = (end - start for start, end in (origin.judged_seconds, diagnosis.judged_seconds))
    if flat.shape != "flat" or not short or _SLACK * grown.gain < (leak.bytes_per_second or math.inf) * long:
        return math.inf
    return _SLACK * max(flat.gain + NOISES * flat.noise, _LEAST_READING_BYTES) / short


def _is_outside_heap(leak: Finding, diagnosis: Diagnosis) -> bool:
    """Only resident memory shows such a leak, and less finely."""
    gains = {trend.meter: trend.gain for trend in diagnosis.trends}
    in_heap = gains.get("native", 0.0) + gains.get("blocks", 0.0) * meters.BYTES_PER_BLOCK
    return leak.layer == "native" and _CLEARLY * in_heap < gains.get("resident", 0.0)


def _unexplained(finding: Finding, seconds: float) -> float:
    """Return the part of another finding's growth that may not be its holder's."""
    if _is_named(finding):
        low, high = finding.bytes_per_second_interval or (0.0, 0.0)
        return (high - low) * seconds
    return finding.bytes_gained or finding.level_bytes or (finding.bytes_per_second or 0.0) * seconds


def _why_unseen(
    leak: Finding, growth: Growth, side: Side, absence: Growth, other: Side, per: Per, name: str
) -> str | None:
    """Say why the `other` run, which does not show a leak, could have missed it."""
    if leak.layer not in other.layers:
        return f"{name} has no meter of it"
    if absence.at_most is None:
        return f"{name} is inconclusive"
    if name == "AFTER" and _failed_early(other, side):
        return f"{name} failed, and may not have reached it"
    if growth.rate is None:
        return None if absence.kind else "it has no rate to look for"
    gaining = leak.bytes_gained / growth.rate if leak.bytes_gained and not is_counted(leak.layer) else side.work(per)
    onset = max(0.0, side.work(per) - gaining)
    # Of runs that are about as long, one is no more likely than the other to have stopped before the leak began.
    would_gain = growth.rate * (other.work(per) - (onset if _CLEARLY * other.work(per) < side.work(per) else 0.0))
    if would_gain <= absence.at_most * other.work(per):
        return f"{name} is too short or too noisy to have shown it"
    return None


def _failed_early(after: Side, before: Side) -> bool:
    """A server that is stopped by a signal has not failed."""
    status = after.diagnosis.exit_status or 0
    has_failed = after.diagnosis.out_of_memory or (status > 0 and status != before.diagnosis.exit_status)
    return has_failed and (after.diagnosis.out_of_memory or after.diagnosis.seconds < before.diagnosis.seconds)


def _summary(side: Side) -> Summary:
    diagnosis = side.diagnosis
    return Summary(diagnosis.program, diagnosis.verdict, diagnosis.seconds, diagnosis.steps, side.peak_bytes)


def _resized(before: Diagnosis, after: Diagnosis) -> tuple[Resized, ...]:
    if not (before.accounts and after.accounts):
        return ()
    olds, news = _sizes(before), _sizes(after)
    moved = {key: abs(news[key] - olds[key]) for key in {**olds, **news}}
    ranked = sorted(moved, key=moved.__getitem__, reverse=True)[:_MOST_ACCOUNTS]
    return tuple(Resized(*key, olds.get(key), news.get(key)) for key in ranked if moved[key] >= _LEAST_RESIZE_BYTES)


def _sizes(diagnosis: Diagnosis) -> Counter[tuple[str, bool]]:
    sizes: Counter[tuple[str, bool]] = Counter()
    for account in [account for account in diagnosis.accounts if account.holder != REST]:
        sizes[account.holder, account.layer == "device"] += account.bytes
    return sizes


def _unseen(before: Side, after: Side) -> Iterator[str]:
    if before.diagnosis.program != after.diagnosis.program:
        yield "The programs have different names, and so may their holders."
    if _failed_early(after, before):
        cause = "ran out of memory" if after.diagnosis.out_of_memory else "failed"
        yield f"The rest of AFTER, whose program {cause}."
    for name, side in (("BEFORE", before), ("AFTER", after)):
        if side.diagnosis.verdict == "inconclusive" and side.diagnosis.advice:
            yield f"{name} is inconclusive. {side.diagnosis.advice}"
    yield from (f"In AFTER: {note}" for note in after.diagnosis.unseen)
