"""Findings of threads and descriptors that pile up."""

from collections import Counter
from dataclasses import replace

from stanch.analysis.findings import growth
from stanch.analysis.findings.case import Case
from stanch.analysis.findings.memory import Memory
from stanch.analysis.findings.table import Facts
from stanch.analysis.heap.holders import Holder
from stanch.analysis.meters.curves import LEAST_DESCRIPTORS, LEAST_THREADS, Curve
from stanch.analysis.meters.phases import until_exit
from stanch.model import meters
from stanch.model.diagnosis import Finding

_MOST_PER_ITEM = 8  # One object may stand for a few threads or descriptors, or a few objects for one.
_TELLING_SHARE = 0.25
_BESIDE_SHARE = 0.05  # Of the growth, for a cause of its own.
_BUSY_SHARE = 0.5
_DRAINING_CPU_SHARE = 0.25


def find(case: Case) -> list[Finding]:
    findings = [_threads(case), _descriptors(case)]
    return [finding for finding in findings if finding]


def apart_from(case: Case, memory: Memory, found: list[Finding]) -> tuple[list[Finding], list[Finding]]:
    """Threads and descriptors carry memory with them. Return them without the causes beside them, and those."""
    whole = memory.rate.value if memory.rate else 0.0
    curves = [curve for curve in (case.curves.threads, case.curves.descriptors) if curve.speed]
    beside = [
        holder
        for holder in memory.holders
        if holder.still_growing and holder.is_users and holder.bytes_per_second >= _BESIDE_SHARE * whole > 0
        if not holder.is_opaque or (case.has_ledger and curves and not any(_is_in_step(holder, c) for c in curves))
    ]
    explained = sum(holder.bytes_per_second for holder in beside)
    site = next(iter(memory.sites), None) if explained >= growth.EXPLAINED_SHARE * whole else None
    others = [
        growth.held_by(case, memory, holder, "rising", holder.bytes_per_second, None if rank else site)
        for rank, holder in enumerate(beside)
    ]
    return [_without(case, finding, explained) for finding in found] if beside else found, others


def _without(case: Case, finding: Finding, bytes_per_second: float) -> Finding:
    rest = finding.bytes_per_second and max(0.0, finding.bytes_per_second - bytes_per_second)
    return replace(
        finding, bytes_per_second=rest, bytes_per_step=case.curves.per_step(rest), bytes_per_second_interval=None
    )


def _is_in_step(holder: Holder, curve: Curve) -> bool:
    """Without entries of its own, a holder may be what the threads fill."""
    speed = holder.items_per_second
    return not speed or curve.speed / _MOST_PER_ITEM <= speed <= curve.speed * _MOST_PER_ITEM


def _threads(case: Case) -> Finding | None:
    curve = case.curves.threads
    is_backlog = _threads_are_working(case)
    if not curve.rises and not (is_backlog and curve.shape != "saturated"):
        return None
    holder = None if is_backlog else _holder_in_step(case, curve)
    kinds = Counter(case.snapshots[-1].threads) if case.snapshots else Counter()
    if len(case.snapshots) > 1:
        kinds.subtract(case.snapshots[0].threads)
    names = [name for name, count in kinds.most_common(2) if count > 1]
    held = "threads" + (": " + ", ".join(names) if names else "")
    return case.finding(
        Facts("in use", "rising", "served" if is_backlog else None),
        "threads",
        case.live_rate or (case.curves.resident.per_second if case.curves.resident.rises else None),
        next(iter(case.sites("threads")), None),
        holder=holder.expression if holder else f"threads that are still {'at work' if is_backlog else 'alive'}",
        held=f"{held}; {holder.types[0]}" if holder else held,
        count_per_second=curve.speed or curve.gain / case.curves.seconds,
    )


def _threads_are_working(case: Case) -> bool:
    """Tell whether the threads that piled up were busy, or went on to finish their work."""
    samples = case.history.samples
    working = until_exit(samples)
    counts = [sample.meters.get(meters.THREADS, 0.0) for sample in samples]
    level = case.curves.threads.level
    gain = case.curves.threads.gain
    if level is None or gain < LEAST_THREADS:
        return False
    if (case.curves.last(meters.BUSY_THREADS) or 0) >= _BUSY_SHARE * gain:
        return True
    later = (i for i, sample in enumerate(samples) if sample.seconds > working[-1].seconds)
    drained = next((i for i in later if counts[i] <= level - 0.9 * gain), None)
    if drained is None:
        return False
    draining = samples[drained].meters.get(meters.CPU_SECONDS, 0.0) - working[-1].meters.get(meters.CPU_SECONDS, 0.0)
    return draining >= _DRAINING_CPU_SHARE * (case.curves.gained(meters.CPU_SECONDS) or 0.0) + 0.5


def _descriptors(case: Case) -> Finding | None:
    curve, process = case.curves.descriptors, case.history.process
    left = process.descriptor_limit - curve.level if process.descriptor_limit and curve.level else None
    has_run_out = left is not None and left < LEAST_DESCRIPTORS and curve.clear_gain > 0
    if not curve.speed and not has_run_out:
        return None
    holder = _holder_in_step(case, curve)
    gained = Counter(process.descriptor_kinds)
    kinds = [kind for kind, count in gained.most_common(2) if count >= _TELLING_SHARE * gained.total()]
    held = "descriptors" + (f" ({', '.join(kinds)})" if kinds else "")
    has_threads = case.curves.threads.rises
    return case.finding(
        Facts("in use", "rising", "served" if _threads_are_working(case) else None),
        "descriptors",
        None if has_threads else case.live_rate,
        next(iter(case.sites("descriptors")), None) or case.best_site(),
        holder=holder.expression if holder else None,
        held=held + (f"; {', '.join(holder.types)}" if holder else ""),
        count_per_second=curve.speed or curve.gain / case.curves.seconds,
        seconds_to_descriptor_limit=0.0 if has_run_out else left and left / curve.speed,
    )


def _holder_in_step(case: Case, curve: Curve) -> Holder | None:
    """Return the holder whose objects multiply in step with the meter, the user's before a library's."""
    in_step = [
        holder
        for holder in case.holders
        if holder.still_growing
        and holder.is_opaque
        and not holder.is_thread_local
        and holder.root not in ("lost", "threads", "globals", "type")
        and holder.items_per_second
        and _is_in_step(holder, curve)
    ]
    return max(in_step, key=lambda holder: (holder.is_users, holder.bytes_per_second), default=None)
