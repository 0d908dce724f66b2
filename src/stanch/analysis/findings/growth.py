"""Share the growth of the memory in use out among its accounts. What they do not cover is called unexplained."""

from dataclasses import replace
from typing import Any

from stanch import knowledge
from stanch.analysis.findings.case import Case
from stanch.analysis.findings.memory import Memory
from stanch.analysis.findings.sites import Site
from stanch.analysis.findings.table import Account, Bound, Facts, Trend
from stanch.analysis.heap import garbage, holders
from stanch.analysis.heap.expressions import NATIVE_CODE
from stanch.analysis.heap.holders import Holder
from stanch.analysis.meters.curves import LEAST_BLOCKS, LEAST_NATIVE_BYTES
from stanch.knowledge._facts import Fact
from stanch.model import meters
from stanch.model.diagnosis import Finding
from stanch.trend.rate import Rate

EXPLAINED_SHARE = 0.5  # Snapshots and meters cover different stretches, so their rates differ by up to this.
_TELLING_SHARE = 0.05  # A smaller part of the growth gets no finding.
_SEEN_SHARE = 0.25  # Growth that stops has often half happened before the first snapshot.
_LEAST_GARBAGE_BYTES = 1_500_000  # Ordinary programs have up to this much waiting.
_THREAD_CACHE_BYTES = 100_000  # malloc counts the free chunks that it keeps for each thread as in use.
_MOST_COMPANIONS = 3
FREED_BUFFERS = "freed buffers that are not returned to the system"
_WORK_TYPES = ("Task", "Future", "coroutine", "_WorkItem")
_NOTES = {
    "native": "No Python object refers to these: an extension or the interpreter holds a reference.",
    "lost": "Nothing points to these: an extension has not freed them, or has left a reference count too high.",
    "threads": "Only a thread's stack or its thread-local data points to these.",
    "type": "Read from outside, which shows no path, and does not tell garbage from objects in use. --inject does.",
    "allocator": "Its blocks cannot be read, so what it keeps free counts too.",
}


def find(case: Case, memory: Memory) -> list[Finding]:
    waiting = _garbage(case, memory)
    if waiting and waiting.bytes_per_second:
        return [waiting]
    if memory.rate and memory.rate.value > 0:
        return _rising(case, memory, memory.rate) + ([waiting] if waiting else [])
    is_garbage = waiting and (waiting.level_bytes or 0) >= _SEEN_SHARE * memory.gain_bytes
    return [finding for finding in (waiting, None if is_garbage else _stopped(case, memory)) if finding]


def _garbage(case: Case, memory: Memory) -> Finding | None:
    """It has a rate if it is what the rise is made of."""
    found, rate = memory.garbage, memory.rate
    if found is None:
        return None
    in_use = sum(holder.bytes_per_second for holder in memory.holders if holder.still_growing)
    is_the_rise = bool(
        rate and found.bytes_per_second >= _SEEN_SHARE * rate.value and in_use < EXPLAINED_SHARE * rate.value
    )
    # Garbage that start-up left, and that no collection touches, does not matter.
    is_moving = (
        2 * found.swing_bytes >= _LEAST_GARBAGE_BYTES or (case.curves.gained(meters.COLLECTED_OBJECTS) or 0) > 1000
    )
    if not is_the_rise and not (found.peak_bytes >= _LEAST_GARBAGE_BYTES and (is_moving or memory.layer)):
        return None
    return case.finding(
        Facts("garbage", "rising" if is_the_rise else "stopped"),
        memory.layer or "python",
        rate if is_the_rise else None,
        _first(memory.sites),
        holder=garbage.HOLDER,
        held=found.cycles,
        level_bytes=found.peak_bytes,
        bytes_gained=found.peak_bytes,
    )


def _rising(case: Case, memory: Memory, rate: Rate) -> list[Finding]:
    growing = [holder for holder in memory.holders if holder.still_growing]
    whole = max(rate.value, sum(holder.bytes_per_second for holder in growing))
    telling = [holder for holder in growing if holder.bytes_per_second >= _TELLING_SHARE * whole]
    seen = sum(holder.bytes_per_second for holder in telling)
    if seen >= EXPLAINED_SHARE * whole * (case.pace_at_snapshots if case.has_ledger else 1.0):
        return _shared_out(case, memory, telling, rate.scaled(whole / rate.value))
    # Without a ledger, an extension's objects weigh only themselves. The rest is taken to be theirs.
    if not case.has_ledger and (
        owner := next((h for h in growing if h.is_opaque and (h.is_users or h in telling)), None)
    ):
        note = (
            f"The heap shows {seen / whole:.0%} of the growth. The rest is native memory that grows in step with these."
        )
        finding = held_by(case, memory, replace(owner, is_native=True), "rising", rate, _first(memory.sites))
        return [replace(finding, notes=(note, *finding.notes))]
    named = [held_by(case, memory, holder, "rising", holder.bytes_per_second, None) for holder in telling]
    if memory.layer is None and _is_faint(case):
        return [finding for finding, holder in zip(named, telling, strict=True) if holder.is_users]
    return [_unexplained(case, memory, rate.scaled(1 - seen / whole)), *named]


def _shared_out(case: Case, memory: Memory, telling: list[Holder], rate: Rate) -> list[Finding]:
    """Give the largest holder the largest site, and so on while their shares of the growth agree."""
    seen, findings = sum(holder.bytes_per_second for holder in telling), []
    if memory.layer is None and _is_faint(case):
        telling = [holder for holder in telling if holder.root in ("module", "frame", "library", "native")]
    for rank, holder in enumerate(telling):
        share, site = holder.bytes_per_second / seen, _first(memory.sites[rank:])
        if rank and site and not EXPLAINED_SHARE <= site.share / share <= 1 / EXPLAINED_SHARE:
            site = None
        findings.append(held_by(case, memory, holder, "rising", rate.scaled(share), site))
    return findings


def _stopped(case: Case, memory: Memory) -> Finding | None:
    gain, site = memory.gain_bytes, _first(memory.sites)
    if gain < memory.least_bounded_bytes or (memory.layer is None and is_unsettled(case, memory)):
        return None
    return stopped(case, memory, gain, site)


def stopped(case: Case, memory: Memory, gain: float, site: Site | None) -> Finding:
    sizes: dict[str, Any] = {"bytes_gained": gain, "level_bytes": gain}
    holder = max(memory.holders, key=lambda holder: holder.bytes_gained, default=None)
    if holder and min(holder.total_bytes, holder.bytes_gained / _SEEN_SHARE) >= _SEEN_SHARE * gain:
        return replace(held_by(case, memory, holder, "stopped", None, site), **sizes)
    facts = Facts("free" if _is_arena(site) else "unexplained", "stopped")
    # It may have filled before the snapshots began.
    if memory.snapshots and (full := holders.full_container(memory.snapshots[-1], gain, case.curves.is_between_steps)):
        return case.finding(
            Facts("in use", "stopped"), memory.layer or "python", None, site, holder=full[0], held=full[1], **sizes
        )
    is_native = case.curves.blocks.clear_gain * meters.BYTES_PER_BLOCK < case.curves.native.gain
    layer = memory.layer or ("native" if is_native else "python")
    held = "device tensors" if memory.layer else describe_native(site) if is_native else None
    return case.finding(facts, layer, None, site, held=held, **sizes)


def is_unsettled(case: Case, memory: Memory) -> bool:
    """Tell whether a material amount of memory is still being gained, but unevenly or over too few samples."""
    curves = case.curves
    live = [curves.native, curves.blocks] + [curves.resident] * (curves.native.shape == "unknown")
    is_open = any(curve.shape == "slowing" or (curve.shape == "unknown" and curve.gain) for curve in live)
    # Memory in use swings as caches evict. Resident memory shows whether the swings still reach higher.
    is_open &= not (curves.resident.shape == "saturated" and curves.resident.gain >= memory.gain_bytes)
    return is_open and memory.gain_bytes >= memory.least_bounded_bytes and not _is_arena(_first(memory.sites))


def held_by(
    case: Case, memory: Memory, holder: Holder, trend: Trend, rate: Rate | float | None, site: Site | None
) -> Finding:
    fact = knowledge.about("holder", f"{holder.expression} {holder.owner_type} {' '.join(holder.types)}")
    if holder.is_native and not fact:
        fact = (site and site.fact) or knowledge.about(
            "frames", "\n".join(f"{name.partition('::')[0]} {name}" for name in holder.types)
        )
    notes = [_NOTES.get(holder.root), fact and fact.advice]
    account: Account = (
        "pool" if holder.root == "allocator" else "unexplained" if holder.root == "unexplained" else "in use"
    )
    bound: Bound | None = None
    level = None
    is_arena = trend == "stopped" and holder.is_native and fact and fact.kind == "allocator"
    # A pool that has a meter of its own says how much of it is in use.
    is_metered = account == "pool" and case.curves.native.gain < _SEEN_SHARE * holder.bytes_gained
    if is_metered and (pool := pool_of(case)):
        account, notes, holder = "free", [pool.advice], replace(holder, expression=pool.words, types=(FREED_BUFFERS,))
    elif is_arena:
        account = "free"
    elif holder.is_served or _waits_its_turn(memory, holder):
        bound = "served"
    elif fact and fact.kind == "bounded":
        bound = "one job"
    elif most := holder.reserved_bytes or holder.limit_bytes:
        fits = memory.headroom_bytes is None or most - holder.total_bytes < memory.headroom_bytes
        bound, level = ("reserved" if holder.reserved_bytes else "fits", most) if fits else (None, None)
        words = f"{holder.limit_items:,} entries" if holder.limit_items else f"the {most / 1e6:,.0f} MB reserved for it"
        notes.append(f"It is limited to {words}" + ("." if fits else ", which will not fit."))
    if holder.companions:
        notes.append(f"This includes what grows with it: {', '.join(holder.companions[:_MOST_COMPANIONS])}.")
    words = (
        fact.words if fact else describe_native(site) if holder.root in ("lost", "threads") and holder.is_native else ""
    )
    finding = case.finding(
        Facts(account, trend, bound),
        memory.layer or ("native" if holder.is_native else "python"),
        rate,
        site,
        holder=None if holder.root == "type" else holder.expression,
        held=", ".join(holder.types) + (f" ({words})" if words else ""),
        level_bytes=level,
        kept_at=holder.kept_at,
        notes=tuple(filter(None, notes)),
    )
    return replace(finding, notes=tuple(dict.fromkeys(finding.notes)))


def _waits_its_turn(memory: Memory, holder: Holder) -> bool:
    """Tasks in a queue are held by whoever started them too."""
    speed = holder.items_per_second
    is_work = any(name in held for name in _WORK_TYPES for held in holder.types)
    return is_work and any(
        other.is_served and other.still_growing and speed / 2 <= other.items_per_second <= speed * 2
        for other in memory.holders
    )


def _unexplained(case: Case, memory: Memory, rate: Rate) -> Finding:
    site, curves = _first(memory.sites), case.curves
    has_looked = len(memory.snapshots) >= 2
    holder = NATIVE_CODE if has_looked and not case.has_ledger else None
    facts = Facts("unexplained", "rising")
    if memory.layer:
        return case.finding(
            facts, memory.layer, rate, site, holder=NATIVE_CODE if has_looked else None, held="device tensors"
        )
    if _may_be_unseen_garbage(case):
        note = (
            "Collections have freed memory, and no heap snapshot shows whether they will free this too. Run it longer."
        )
        return case.finding(
            Facts("unexplained", "undecided"), "python", rate, site, held="Python objects", notes=(note,)
        )
    is_traced = site is not None and site.evidence == "allocated"
    type_name = site.type_name if site and is_traced else None
    are_objects = curves.blocks.speed * meters.BYTES_PER_BLOCK >= curves.native.speed and curves.blocks.rises
    held = None
    if curves.shared.speed > curves.native.speed:
        held = "shared memory"
    elif are_objects or (type_name and site and site.library):
        held = f"{type_name or 'Python'} objects"
    elif has_looked or is_traced:
        held = describe_native(site)
    notes = ("This growth is unexplained: no account in the snapshots gains it.",) if has_looked else ()
    return case.finding(facts, "python" if are_objects else "native", rate, site, holder=holder, held=held, notes=notes)


def _is_faint(case: Case) -> bool:
    """Between steps the meters show even the interpreter's free lists filling. So little counts only with a holder."""
    curves = case.curves
    programs_threads = max(1, (curves.threads.level or 0) - 1)
    least_native = min(_THREAD_CACHE_BYTES * programs_threads, LEAST_NATIVE_BYTES)
    is_clear = (curves.native.rises and curves.native.gain >= least_native) or curves.resident.rises
    return curves.is_close_look and not is_clear and not (curves.blocks.rises and curves.blocks.gain >= LEAST_BLOCKS)


def _may_be_unseen_garbage(case: Case) -> bool:
    """Tell whether objects that once fell to a collection rose again after the last snapshot."""
    curves = case.curves
    middle_seconds = (curves.blocks.since_seconds + curves.end_seconds) / 2
    has_fallen = 2 * _TELLING_SHARE * curves.blocks.gain <= curves.blocks.noise
    has_collected = (curves.gained(meters.COLLECTED_OBJECTS) or 0) >= 2 * _TELLING_SHARE * curves.blocks.noise
    is_unseen = all(snapshot.seconds < middle_seconds for snapshot in case.snapshots)
    return curves.blocks.rises and has_fallen and has_collected and is_unseen


def pool_of(case: Case) -> Fact | None:
    """Return what is known of a library's pool that has a meter."""
    return next(filter(None, (knowledge.about("pool", name) for name in case.curves.pools())), None)


def describe_native(site: Site | None) -> str:
    if site and site.fact:
        return site.fact.words
    return f"memory allocated by {site.library}" if site and site.library else "native memory"


def _is_arena(site: Site | None) -> bool:
    """An arena grows at each new peak."""
    return bool(site and site.fact and site.fact.kind == "allocator")


def _first(sites: list[Site]) -> Site | None:
    return next(iter(sites), None)
