"""Findings of resident memory that grows while the memory in use does not: free but kept, copied, or in /dev/shm."""

from dataclasses import replace

from stanch.analysis.findings import growth
from stanch.analysis.findings.case import TYPICAL_BLOCK_BYTES, Case
from stanch.analysis.findings.memory import Memory
from stanch.analysis.findings.table import Facts, row_for
from stanch.analysis.meters.curves import LEAST_RESIDENT_BYTES
from stanch.model.diagnosis import Finding
from stanch.model.ledger import MALLOC

_LEAST_SHARE = 0.25  # Less of the resident gain is the usual overhead of the memory in use.
_AMPLIFIED = 5  # Times the leak's own rate, at which the free heap is what the user sees.


def find(case: Case, memory: Memory) -> list[Finding]:
    return [finding for finding in (_segments(case), _copy_on_write(case), _kept(case, memory)) if finding]


def with_pinned_heap(case: Case, finding: Finding) -> Finding:
    rate, free = case.live_rate, case.curves.free
    if not rate or not case.free_explains or free.speed < _AMPLIFIED * rate.value:
        return finding
    note = f"What leaks pins free heap around it, so the process grows {free.speed / rate.value:,.0f} times as fast."
    return replace(finding, notes=(note, *finding.notes))


def _segments(case: Case) -> Finding | None:
    curve = case.curves.segments
    if not curve.rises:
        return None
    notes = ("close() only unmaps a segment. It stays in /dev/shm until unlink() is called.",)
    holder, held = "multiprocessing.shared_memory", "segments of shared memory that are not unlinked"
    return case.finding(
        Facts("in use", "rising"), "native", curve.per_second, None, holder=holder, held=held, notes=notes
    )


def _copy_on_write(case: Case) -> Finding | None:
    copied = case.curves.copied
    if copied.shape in ("flat", "unknown") or copied.level is None:
        return None
    return case.finding(
        Facts("inherited", "rising" if copied.rises else "stopped"),
        "native",
        copied.per_second,
        case.best_site(),
        holder="pages duplicated by copy-on-write",
        held="what this forked worker inherited: reading an object writes its reference count",
        bytes_gained=copied.gain,
        level_bytes=copied.gain - copied.level,
        notes=("At most, each worker copies all that it inherited. Data kept in one array or table stays shared.",),
    )


def _kept(case: Case, memory: Memory) -> Finding | None:
    curves = case.curves
    if curves.native.shape == "unknown" or curves.resident.shape in ("flat", "unknown"):
        return None
    in_malloc = curves.native.clear_gain if case.free_explains else curves.native.gain
    kept = curves.resident.gain - in_malloc - curves.shared.gain - TYPICAL_BLOCK_BYTES * curves.blocks.clear_gain
    if kept < max(LEAST_RESIDENT_BYTES, _LEAST_SHARE * curves.resident.gain):
        return None
    facts = Facts("free", "rising" if curves.resident.rises else "stopped")
    if case.free_explains:
        held = "free heap that is not returned to the system"
        notes: tuple[str, ...] = ("malloc_trim(0) returns it. MALLOC_ARENA_MAX and MALLOC_MMAP_THRESHOLD_ limit it.",)
        speed = curves.free.speed or None
        return case.finding(facts, "native", speed, None, holder=MALLOC, held=held, bytes_gained=kept, notes=notes)
    if memory.rate:
        return None
    site = case.best_site(prefer_last=False)
    # A pool's own meter says that no more of it is in use.
    if pool := growth.pool_of(case):
        held, notes = growth.FREED_BUFFERS, (pool.advice,) if pool.advice else ()
        speed = curves.resident.speed or None
        return case.finding(facts, "native", speed, site, holder=pool.words, held=held, bytes_gained=kept, notes=notes)
    found = growth.stopped(case, memory, kept, site)
    if curves.resident.shape != "slowing" or found.kind == "allocator":  # An allocator grows at each new peak.
        return found
    row = row_for(Facts("unexplained", "undecided"))
    note = "Resident memory was still growing. Run at least three times as long."
    return replace(found, kind=row.kind, rule=row.words, level_bytes=None, notes=(note, *found.notes))
