"""Findings of memory in use that keeps rising: who holds it, and whether it is a leak."""

from dataclasses import replace

from stanch import knowledge
from stanch.analysis.findings.case import Case
from stanch.analysis.findings.sites import Site
from stanch.analysis.heap.expressions import NATIVE_CODE
from stanch.analysis.heap.holders import Holder
from stanch.analysis.meters.curves import LEAST_BLOCKS, LEAST_NATIVE_BYTES
from stanch.model import meters
from stanch.model.diagnosis import Finding, Verdict
from stanch.trend.rate import Rate

_TELLING_SHARE = 0.05
_EXPLAINED_SHARE = 0.5
_GARBAGE_SHARE = 0.3
_FALLEN_SHARE = 0.1
_MOST_HOLDERS = 4
_SITE_SHARE_SLACK = 2.5
_AMPLIFIED = 5
_BEYOND_DOUBT = 4
_THREAD_CACHE_BYTES = 100_000  # malloc counts the free chunks that it keeps for each thread as in use.
_WORK_TYPES = ("Task", "Future", "coroutine", "_WorkItem")


def find(case: Case, piles: list[Finding]) -> list[Finding]:
    """`piles` are the findings of threads and descriptors, which may be the same cause."""
    rate = case.live_rate
    if rate is None or rate.value <= 0 or is_garbage(case):
        return []
    growing = [holder for holder in case.holders if holder.still_growing]
    telling = [holder for holder in growing if holder.bytes_per_second >= _TELLING_SHARE * rate.value][:_MOST_HOLDERS]
    visible = sum(holder.bytes_per_second for holder in telling)
    if piles:
        # Threads and descriptors carry memory with them. Only plain data beside them is a cause of its own.
        plain = [holder for holder in telling if not holder.is_opaque and holder.is_users]
        site = case.best_site() if plain and plain[0].bytes_per_second >= _EXPLAINED_SHARE * rate.value else None
        return [held_by(case, holder, None, None if rank else site) for rank, holder in enumerate(plain)]
    if visible >= _EXPLAINED_SHARE * rate.value:
        return _amplified(case, _with_sites(case, telling, rate, visible))

    owners = [holder for holder in telling if holder.is_opaque or not holder.is_users]
    owners = owners or [holder for holder in growing if holder.is_opaque and holder.is_users]
    if owners and not _has_unseen_objects(case, growing):
        site = case.best_site()
        owner = held_by(case, owners[0], rate, site)
        note = (
            f"The heap shows {visible / rate.value:.0%} of the growth. "
            "The rest is native memory that grows in step with these objects."
        )
        held = f"{owner.held}; {site.fact.words}" if site and site.fact else owner.held
        owner = replace(owner, layer="native", held=held, notes=(note, *owner.notes))
        others = [held_by(case, holder, None, None) for holder in telling if holder not in owners]
        return _amplified(case, [owner, *others])
    if _is_faint(case) or _is_doubtful(case, rate):
        return [held_by(case, holder, None, None) for holder in telling if holder.is_users]
    if _may_be_unseen_garbage(case):
        note = (
            "Collections have freed memory, and no heap snapshot shows whether they will free this too. Run it longer."
        )
        return [case.finding("inconclusive", "python", rate, case.best_site(), held="Python objects", notes=(note,))]
    rest = rate.scaled(1 - visible / rate.value)
    return _amplified(case, [_unowned(case, rest), *(held_by(case, holder, None, None) for holder in telling)])


def is_garbage(case: Case) -> bool:
    """Tell whether the rise is mostly of objects that wait for the cycle collector."""
    garbage, rate = case.garbage, case.live_rate
    if garbage is None or rate is None:
        return False
    growing = [holder for holder in case.holders if holder.still_growing]
    if garbage.bytes_per_second >= max(_GARBAGE_SHARE * rate.value, sum(h.bytes_per_second for h in growing)):
        return True
    # The size of Python's blocks is only guessed at, so they are compared by count.
    blocks, reachable = case.curves.blocks.speed, sum(h.objects_gained / h.seconds for h in growing)
    explains_blocks = blocks > 0 and garbage.objects_per_second >= max(_GARBAGE_SHARE * blocks, 2 * reachable)
    return explains_blocks and garbage.bytes_per_second >= _GARBAGE_SHARE * case.curves.native.speed


def _is_faint(case: Case) -> bool:
    """Between steps the meters show even the interpreter's free lists filling. So little counts only with a holder."""
    curves = case.curves
    programs_threads = max(1, (curves.threads.level or 0) - 1)
    least_native = min(_THREAD_CACHE_BYTES * programs_threads, LEAST_NATIVE_BYTES)
    is_clear = (curves.native.rises and curves.native.gain >= least_native) or curves.resident.rises
    return curves.is_between_steps and not is_clear and not (curves.blocks.rises and curves.blocks.gain >= LEAST_BLOCKS)


def _is_doubtful(case: Case, rate: Rate) -> bool:
    """Tell whether the rise may be the luck of where in their steps the samples fell."""
    rising = [curve for curve in case.curves.all if curve.rises]
    return rate.low <= 0 and all(curve.gain < _BEYOND_DOUBT * curve.noise for curve in rising)


def _may_be_unseen_garbage(case: Case) -> bool:
    """Tell whether objects that once fell to a collection rose again after the last snapshot."""
    curves = case.curves
    middle_seconds = (curves.blocks.since_seconds + curves.end_seconds) / 2
    has_fallen = _FALLEN_SHARE * curves.blocks.gain <= curves.blocks.noise
    has_collected = (curves.gained(meters.COLLECTED_OBJECTS) or 0) >= _FALLEN_SHARE * curves.blocks.noise
    is_unseen = all(snapshot.seconds < middle_seconds for snapshot in case.snapshots)
    return curves.blocks.rises and has_fallen and has_collected and is_unseen


def _has_unseen_objects(case: Case, growing: list[Holder]) -> bool:
    """Tell whether the growth is mostly of Python objects that no snapshot reached."""
    seen = sum(holder.objects_gained / holder.seconds for holder in growing)
    blocks = case.curves.blocks.speed
    return seen < 0.1 * blocks and blocks * meters.BYTES_PER_BLOCK >= case.curves.native.speed


def _with_sites(case: Case, holders: list[Holder], rate: Rate, visible: float) -> list[Finding]:
    """Give the largest holder the largest site, and so on while their shares of the growth agree."""
    sites = case.sites("allocated")
    rate = rate.scaled(max(1.0, visible / rate.value))  # The meter of blocks can only guess at their size.
    findings = []
    for rank, holder in enumerate(holders):
        share = holder.bytes_per_second / visible
        site = sites[rank] if rank < len(sites) else None
        if rank == 0:
            site = case.best_site()
        elif site and not 1 / _SITE_SHARE_SLACK <= site.share / share <= _SITE_SHARE_SLACK:
            site = None
        findings.append(held_by(case, holder, rate.scaled(share), site))
    is_backlog = any(finding.kind == "backlog" for finding in findings)
    # Tasks that wait their turn are held both by the queue and by whoever started them.
    return [replace(f, kind="backlog") if is_backlog and _is_work(f.held) else f for f in findings]


def _is_work(held: str | None) -> bool:
    return any(name in (held or "") for name in _WORK_TYPES)


def held_by(case: Case, holder: Holder, rate: Rate | None, site: Site | None, headroom: float | None = None) -> Finding:
    fact = knowledge.about("holder", f"{holder.expression} {holder.owner_type} {' '.join(holder.types)}")
    notes: tuple[str, ...] = (fact.advice,) if fact and fact.advice else ()
    kind: Verdict = "leak"
    level = None
    if holder.is_served or (_is_work(" ".join(holder.types)) and _waits_its_turn(case, holder)):
        kind = "backlog"
    elif fact and fact.kind == "bounded":
        kind = "bounded"
    elif holder.limit_bytes is not None:
        headroom = headroom or case.curves.last(meters.HEADROOM_BYTES)
        fits = headroom is None or holder.limit_bytes - holder.total_bytes < headroom
        kind, level = ("bounded", holder.limit_bytes) if fits else ("leak", None)
        notes += (f"It is limited to {holder.limit_items:,} entries" + ("." if fits else ", which will not fit."),)
    if holder.expression.startswith(NATIVE_CODE):
        notes += ("No Python object refers to these: an extension or the interpreter holds a reference.",)
    held = ", ".join(holder.types) + (f" ({fact.words})" if fact else "")
    speed = rate or holder.bytes_per_second
    return case.finding(
        kind, "python", speed, site, holder=holder.expression, held=held, level_bytes=level, notes=notes
    )


def _waits_its_turn(case: Case, holder: Holder) -> bool:
    speed = holder.items_per_second
    return any(o.is_served and o.still_growing and speed / 2 <= o.items_per_second <= speed * 2 for o in case.holders)


def _unowned(case: Case, rate: Rate) -> Finding:
    """Describe growth that no path from Python leads to."""
    site, curves = case.best_site(), case.curves
    has_looked = len(case.snapshots) >= 2
    is_traced = site is not None and site.evidence == "allocated"
    type_name = site.type_name if site and is_traced else None
    are_objects = curves.blocks.speed * meters.BYTES_PER_BLOCK >= curves.native.speed and curves.blocks.rises
    notes: tuple[str, ...] = ()
    if are_objects or (type_name and site and site.library):
        held = f"{type_name or 'Python'} objects"
        if has_looked:
            notes = ("No Python object refers to these: an extension has most likely left a reference count too high.",)
    elif not has_looked and not is_traced and not curves.shared.speed:
        held = None
    elif curves.shared.speed > curves.native.speed:
        held = "shared memory"
    else:
        held = describe_native(site)
    holder = NATIVE_CODE if has_looked else None
    return case.finding(
        "leak", "python" if are_objects else "native", rate, site, holder=holder, held=held, notes=notes
    )


def describe_native(site: Site | None) -> str:
    if site and site.fact:
        return site.fact.words
    return f"memory allocated by {site.library}" if site and site.library else "native memory"


def _amplified(case: Case, findings: list[Finding]) -> list[Finding]:
    rate, free = case.live_rate, case.curves.free
    if not rate or not case.free_explains or free.speed < _AMPLIFIED * rate.value:
        return findings
    note = f"What leaks pins free heap around it, so the process grows {free.speed / rate.value:,.0f} times as fast."
    return [replace(findings[0], notes=(note, *findings[0].notes)), *findings[1:]]
