"""Rank the findings of every process, and give the verdict."""

import re
from dataclasses import replace

from stanch import knowledge
from stanch.analysis.findings import device, growth, handles, memory, peaks, resident, routes, table, workers
from stanch.analysis.findings.case import Case, can_judge
from stanch.analysis.heap import accounts, holders
from stanch.analysis.meters.curves import (
    LEAST_BLOCKS,
    LEAST_NATIVE_BYTES,
    LEAST_RESIDENT_ALONE_BYTES,
    LEAST_RESIDENT_BYTES,
    Curve,
)
from stanch.analysis.meters.phases import earlier_phase
from stanch.model import meters
from stanch.model.diagnosis import ALARMS, Diagnosis, Finding, MeterTrend, Verdict
from stanch.model.ledger import MALLOC
from stanch.model.records import History, Recording
from stanch.trend import envelope

_LEAST_CALM_SECONDS = 2.0  # A shorter stretch shows too little to be called steady.
_LEAST_CHILD_SHARE = 0.2  # A child that ends sooner takes its memory with it.
_MOST_FINDINGS = 8
_FORGOTTEN_BYTES = 20e6  # Worth a word where it does not grow.
_CURVE_POINTS = 24
_ALLOCATOR_WEIGHT = 0.1  # Free heap is mostly the wake of some other finding.


def diagnose(recording: Recording) -> Diagnosis:
    run = recording.run
    histories = [history for history in recording.histories if history.samples]
    ends = [history.samples[index].seconds for history in histories if history.process.is_root for index in (0, -1)]
    seconds = max(ends, default=0.0) - min(ends, default=0.0)
    rises = [(history, peaks.excursion(history, run)) for history in histories]
    usual = [peaks.without(history, rise) if rise else history for history, rise in rises]
    cases = [Case(history) for history in usual if history.samples and _can_be_judged(history, seconds)]
    judged = [(f, case) for case in cases for f in [*findings_of(case), *_left_behind(case)] if not _is_trifle(f)]
    # A child's passing peak is its own affair.
    found = [peaks.finding(h, rise) for h, rise in rises if rise and (rise.is_fatal or h.process.is_root)]
    fatal_bytes = max((rise.rise_bytes for _, rise in rises if rise and rise.is_fatal), default=0.0)
    findings = workers.group([*(finding for finding, _ in judged), *found])
    findings.sort(key=lambda finding: _rank(finding, seconds, fatal_bytes))
    findings = device.with_failures(findings[:_MOST_FINDINGS], histories)
    verdict, advice = _decide(findings, cases)
    main = next((case for case in cases if findings and case.history.process.pid in findings[0].pids[:1]), None)
    main = main or max(cases, key=lambda case: case.curves.resident.level or 0, default=None)
    pauses = [snapshot.pause_seconds for history in histories for snapshot in history.snapshots]
    steps = [max(s.meters.get(meters.STEPS, 0) for s in history.samples) for history in histories]
    diagnosis = Diagnosis(
        verdict=verdict,
        program=run.program,
        seconds=seconds,
        findings=tuple(findings),
        steps=int(sum(steps)) or None,
        processes=len(histories),
        exit_status=run.exit_status,
        out_of_memory=run.out_of_memory,
        limit_bytes=run.limit_bytes,
        limit_source=run.limit_source,
        address_space_limit_bytes=min(filter(None, (h.process.address_space_limit for h in histories)), default=None),
        seconds_to_limit=_seconds_to_limit(judged) if verdict in ALARMS else None,
        longest_pause_seconds=max(pauses, default=None),
        advice=" ".join(filter(None, [advice, *_too_small(cases, verdict), *_forgotten(histories)])) or None,
        command=run.command,
        versions=_versions(histories, findings),
        unseen=_unseen(histories, cases),
        peak=peaks.highest(histories),
    )
    return _with_main_process(diagnosis, main) if main else diagnosis


def _with_main_process(diagnosis: Diagnosis, case: Case) -> Diagnosis:
    curves = case.curves
    points = curves.resident.points
    in_heap, outside = _smallest_visible(case) if diagnosis.verdict == "steady" else (None, None)
    named = [(name, curve) for name, curve in vars(curves).items() if isinstance(curve, Curve) and curve.level]
    return replace(
        diagnosis,
        smallest_visible_bytes_per_second=in_heap,
        smallest_visible_outside_heap_bytes_per_second=outside,
        curve_bytes=tuple(value for _, value in envelope.lowest(points, _CURVE_POINTS)) if points else (),
        accounts=accounts.of(case.snapshots or case.history.snapshots[-1:], curves.is_between_steps),
        start_bytes=int(peaks.whole_bytes(curves.samples[0])) or None,
        end_bytes=int(peaks.whole_bytes(curves.samples[-1])) or None,
        judged_seconds=(curves.start_seconds, curves.end_seconds),
        trends=tuple(MeterTrend(name, curve.shape, curve.gain, curve.noise) for name, curve in named),
    )


def _can_be_judged(history: History, run_seconds: float) -> bool:
    lifetime = history.samples[-1].seconds - history.samples[0].seconds
    return (history.process.is_root or lifetime >= min(_LEAST_CHILD_SHARE * run_seconds, 60.0)) and can_judge(history)


def findings_of(case: Case) -> list[Finding]:
    host, piled = memory.on_host(case), handles.find(case)
    on_device = device.find(case)
    if piled:
        piled, on_host = handles.apart_from(case, host, piled)
    else:
        on_host = growth.find(case, host)
        on_host[:1] = [resident.with_pinned_heap(case, finding) for finding in on_host[:1]]
    on_host += resident.find(case, host)
    # A tensor on a device also has a small object on the host.
    on_host = [finding for finding in on_host if finding.holder not in {other.holder for other in on_device}]
    return routes.name(case, piled + on_device + on_host)


def _left_behind(case: Case) -> list[Finding]:
    """Growth in an earlier phase is not judged with the last, and is not passed over either."""
    phase = earlier_phase(case.history.samples)
    if not phase:
        return []
    earlier, row = Case(case.history, phase), table.row_for(table.Facts("in use", "left behind"))
    gain = earlier.curves.resident.clear_gain
    is_kept = (case.curves.resident.level or 0) >= (earlier.curves.resident.level or 0) - gain / 2
    note = (
        f"Memory grew by {gain / 1e6:,.0f} MB all through an earlier phase, "
        f"from {earlier.curves.start_seconds:.0f} s to {earlier.curves.end_seconds:.0f} s, and was kept. "
        "That is a leak unless the phase was loading data."
    )
    alarms = [finding for finding in findings_of(earlier) if finding.kind in ALARMS] if gain and is_kept else []
    return [replace(f, kind=row.kind, rule=row.words, bytes_gained=gain, notes=(note, *f.notes)) for f in alarms[:1]]


def _is_trifle(finding: Finding) -> bool:
    return finding.kind == "bounded" and (finding.level_bytes or float("inf")) < memory.LEAST_BOUNDED_BYTES


def _rank(finding: Finding, seconds: float, fatal_bytes: float) -> tuple[bool, float]:
    """What is open comes before what is settled, unless a step that was larger ended the program."""
    size = finding.bytes_gained or (finding.bytes_per_second or 0.0) * seconds
    is_urgent = finding.kind in ALARMS or (finding.kind == "peak" and size == fatal_bytes)
    is_open = finding.kind == "inconclusive"
    weight = _ALLOCATOR_WEIGHT if finding.holder in (MALLOC, device.CACHE) else 1
    return not is_urgent, -size * weight * (1 / _ALLOCATOR_WEIGHT if is_open else 1)


def _decide(findings: list[Finding], cases: list[Case]) -> tuple[Verdict, str | None]:
    if findings and findings[0].kind in (*ALARMS, "peak"):
        return findings[0].kind, None
    has_garbage = any(finding.kind == "garbage" for finding in findings)
    is_unexplained = not findings and any(c.curves.resident.rises and not c.live_rate for c in cases)
    if is_unexplained or (
        not has_garbage and any(not c.live_rate and growth.is_unsettled(c, memory.on_host(c)) for c in cases)
    ):
        advice = "Memory was still growing, but unevenly or more and more slowly. Run at least three times as long."
        return "inconclusive", advice
    if findings:
        return findings[0].kind, findings[0].notes[0] if findings[0].kind == "inconclusive" else None
    if not any(case.curves.seconds >= _LEAST_CALM_SECONDS or case.curves.is_between_steps for case in cases):
        return "inconclusive", "The program did too little after its start-up. Keep it at work for ten seconds or more."
    return "steady", None


def _seconds_to_limit(judged: list[tuple[Finding, Case]]) -> float | None:
    growing = {case for finding, case in judged if finding.kind in ALARMS and finding.layer != "device"}
    speed = sum(
        max(c.curves.resident.speed + c.curves.shared.speed, c.live_rate.value if c.live_rate else 0) for c in growing
    )
    headrooms = [headroom for case in growing if (headroom := case.curves.last(meters.HEADROOM_BYTES)) is not None]
    return max(0.0, min(headrooms)) / speed if speed > 0 and headrooms else None


def _smallest_visible(case: Case) -> tuple[float | None, float | None]:
    """Return the rates that would have stood out in malloc's or Python's memory, and anywhere else."""
    curves = case.curves

    def rate(curve: Curve, least: float) -> float | None:
        seconds = curve.points[-1][0] - curve.points[0][0] if curve.shape != "unknown" else 0.0
        return 1.25 * max(least, 3 * curve.noise, curve.gain) / seconds if seconds else None

    native, blocks = rate(curves.native, LEAST_NATIVE_BYTES), rate(curves.blocks, LEAST_BLOCKS)
    if native is None:
        return rate(curves.resident, LEAST_RESIDENT_ALONE_BYTES), None
    return max(native, (blocks or 0) * meters.BYTES_PER_BLOCK), rate(curves.resident, LEAST_RESIDENT_BYTES)


def _too_small(cases: list[Case], verdict: Verdict) -> list[str]:
    """Snapshots can see the user's containers gain less than the meters can vouch for."""
    growing = [h for case in cases for h in case.holders if h.still_growing and h.kept_at and h.is_users]
    return [
        f"{holder.expression} gained {holder.bytes_gained / 1e3:,.0f} kB, which is too little to judge. Run for longer."
        for holder in growing[: verdict == "steady"]
    ]


def _forgotten(histories: list[History]) -> list[str]:
    said: dict[str, str] = {}
    for snapshot in [history.snapshots[-1] for history in histories if history.snapshots and history.process.is_root]:
        for expression, size in holders.heavy(snapshot, _FORGOTTEN_BYTES):
            if (fact := knowledge.about("holder", expression)) and fact.is_forgotten:
                said.setdefault(
                    fact.words, f"{size / 1e6:,.0f} MB is held by {fact.words} ({expression}). {fact.advice}"
                )
    return list(said.values())


def _versions(histories: list[History], findings: list[Finding]) -> dict[str, str]:
    """Return Python's version, and those of the libraries that the findings mention."""
    mentioned = set(re.findall(r"\w+", repr([(f.holder, f.held, f.site) for f in findings]))) | {"Python"}
    return {name: v for history in histories for name, v in history.process.versions.items() if name in mentioned}


def _unseen(histories: list[History], cases: list[Case]) -> tuple[str, ...]:
    notes = [note for history in histories for note in history.process.unseen]
    for case in cases:
        process, curves = case.history.process, case.curves
        has_driver = curves.device_outside.level is not None or curves.device_counter.level is not None
        if curves.device_reserved.level is not None and not has_driver:
            notes.append("Device memory outside the framework: the driver's count for this process is not available.")
        if not process.probed:
            notes.append(f"Inside {process.name}: it has no probe, and was metered from outside.")
        elif curves.native.level is None:
            notes.append(
                "malloc's figures (they need glibc 2.33): small native leaks, and free heap, look like the rest."
            )
    return tuple(dict.fromkeys(notes))
