"""Findings of growth that is no leak: garbage, a bound that was reached, and memory that is free but kept."""

from stanch import knowledge
from stanch.analysis.findings import growth
from stanch.analysis.findings.case import Case
from stanch.analysis.heap import holders
from stanch.analysis.heap.expressions import NATIVE_CODE
from stanch.analysis.heap.garbage import HOLDER as GARBAGE_HOLDER
from stanch.analysis.meters.curves import LEAST_RESIDENT_BYTES
from stanch.model import meters
from stanch.model.diagnosis import Finding

MALLOC = "glibc's malloc"
LEAST_BOUNDED_BYTES = 4_000_000
_LEAST_GARBAGE_BYTES = 1_500_000
_EXPLAINED_SHARE = 0.25


def find(case: Case) -> list[Finding]:
    garbage = _garbage(case)
    explained = garbage.level_bytes or 0.0 if garbage else 0.0
    bounded = _bounded(case) if not case.live_rate and explained < _EXPLAINED_SHARE * case.live_gain_bytes else None
    findings = [garbage, bounded, _copy_on_write(case), _kept(case)]
    return [finding for finding in findings if finding]


def _garbage(case: Case) -> Finding | None:
    garbage, rises = case.garbage, growth.is_garbage(case)
    if garbage is None:
        return None
    is_material = garbage.peak_bytes >= _LEAST_GARBAGE_BYTES and (
        garbage.swing_bytes >= _LEAST_GARBAGE_BYTES / 2 or (case.curves.gained(meters.COLLECTED_OBJECTS) or 0) > 1000
    )
    if not rises and not is_material:
        return None
    return case.finding(
        "garbage",
        "python",
        case.live_rate if rises else None,
        case.best_site(),
        holder=GARBAGE_HOLDER,
        held=garbage.cycles,
        level_bytes=garbage.peak_bytes,
        bytes_gained=garbage.peak_bytes,
    )


def _bounded(case: Case) -> Finding | None:
    gain = case.live_gain_bytes
    if gain < LEAST_BOUNDED_BYTES or is_unsettled(case):
        return None
    site = case.best_site(prefer_last=False)
    holder = max(case.holders, key=lambda holder: holder.bytes_gained, default=None)
    fields = {"bytes_gained": gain, "level_bytes": gain}
    if holder and holder.total_bytes >= _EXPLAINED_SHARE * gain:
        notes = (f"It is limited to {holder.limit_items:,} entries.",) if holder.limit_items else ()
        held = ", ".join(holder.types)
        return case.finding("bounded", "python", None, site, holder=holder.expression, held=held, notes=notes, **fields)
    # It may have filled before the snapshots began.
    if case.snapshots and (full := holders.full_container(case.snapshots[-1], gain, case.curves.is_between_steps)):
        return case.finding("bounded", "python", None, site, holder=full[0], held=full[1], **fields)
    is_native = case.curves.native.gain >= gain / 2
    is_arena = is_native and site and site.fact and site.fact.kind == "allocator"
    return case.finding(
        "allocator" if is_arena else "bounded",
        "native" if is_native else "python",
        None,
        site,
        holder=NATIVE_CODE if is_native and case.has_seen_growth else None,
        held=growth.describe_native(site) if is_native else None,
        **fields,
    )


def is_unsettled(case: Case) -> bool:
    """Tell whether a material amount of memory is still being gained, but unevenly or over too few samples."""
    curves = case.curves
    live = (curves.native if curves.native.level is not None else curves.resident, curves.blocks)
    is_open = any(curve.shape == "slowing" or (curve.shape == "unknown" and curve.gain) for curve in live)
    if case.live_gain_bytes < LEAST_BOUNDED_BYTES or not is_open:
        return False
    site = case.best_site(prefer_last=False)
    return not (site and site.fact and site.fact.kind == "allocator")  # An arena grows at each new peak.


def _copy_on_write(case: Case) -> Finding | None:
    copied = case.curves.copied
    if copied.shape in ("flat", "unknown") or copied.level is None:
        return None
    return case.finding(
        "bounded",
        "native",
        copied.per_second,
        case.best_site(),
        holder="pages duplicated by copy-on-write",
        held="what this forked worker inherited: reading an object writes its reference count",
        bytes_gained=copied.gain,
        level_bytes=copied.gain - copied.level,
        notes=("At most, each worker copies all that it inherited. Data kept in one array or table stays shared.",),
    )


def _kept(case: Case) -> Finding | None:
    curves = case.curves
    if curves.native.level is None or curves.resident.shape in ("flat", "unknown"):
        return None
    most_live = (
        (curves.native.clear_gain if case.free_explains else curves.native.gain)
        + curves.shared.gain
        + 4 * meters.BYTES_PER_BLOCK * curves.blocks.gain
    )
    kept = curves.resident.gain - most_live
    if kept < max(LEAST_RESIDENT_BYTES, _EXPLAINED_SHARE * curves.resident.gain):
        return None
    pool = next(filter(None, (knowledge.about("pool", name) for name in curves.pools())), None)
    if case.free_explains:
        holder, held, speed = MALLOC, "free heap that is not returned to the system", curves.free.speed
        notes: tuple[str, ...] = ("malloc_trim(0) returns it. MALLOC_ARENA_MAX and MALLOC_MMAP_THRESHOLD_ limit it.",)
        return case.finding(
            "allocator", "native", speed or None, None, holder=holder, held=held, bytes_gained=kept, notes=notes
        )
    if case.live_rate:
        return None
    site = case.best_site(prefer_last=False)
    if pool:
        notes = (pool.advice,) if pool.advice else ()
        speed, held = curves.resident.speed, "freed buffers that are not returned to the system"
        return case.finding(
            "allocator", "native", speed or None, site, holder=pool.words, held=held, bytes_gained=kept, notes=notes
        )
    is_arena = site and site.fact and site.fact.kind == "allocator"
    held = growth.describe_native(site)
    return case.finding(
        "allocator" if is_arena else "bounded", "native", None, site, held=held, bytes_gained=kept, level_bytes=kept
    )
