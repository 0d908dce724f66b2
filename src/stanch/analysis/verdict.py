"""Rank the findings of every process, and give the verdict."""

import re

from stanch import knowledge
from stanch.analysis.findings import calm, device, growth, handles, routes, workers
from stanch.analysis.findings.case import Case, can_judge
from stanch.analysis.heap import holders
from stanch.analysis.meters.curves import LEAST_BLOCKS, LEAST_NATIVE_BYTES, LEAST_RESIDENT_ALONE_BYTES
from stanch.model import meters
from stanch.model.diagnosis import ALARMS, Diagnosis, Finding, Verdict
from stanch.model.records import History, Recording
from stanch.trend import envelope

_LEAST_CALM_SECONDS = 2.0
_LEAST_CHILD_SHARE = 0.2  # A child that ends sooner takes its memory with it.
_MOST_FINDINGS = 8
_FORGOTTEN_BYTES = 20e6
_CURVE_POINTS = 24
_ALLOCATOR_WEIGHT = 0.1  # Free heap is mostly the wake of some other finding.


def diagnose(recording: Recording) -> Diagnosis:
    run = recording.run
    histories = [history for history in recording.histories if history.samples]
    ends = [history.samples[index].seconds for history in histories if history.process.is_root for index in (0, -1)]
    seconds = max(ends, default=0.0) - min(ends, default=0.0)
    cases = [Case(history) for history in histories if _can_be_judged(history, seconds)]
    judged = [(finding, case) for case in cases for finding in findings_of(case) if not _is_trifle(finding)]
    findings = sorted(workers.group([finding for finding, _ in judged]), key=lambda f: _rank(f, seconds))
    findings = device.with_failures(findings[:_MOST_FINDINGS], histories)
    verdict, advice = _decide(findings, cases)
    main = next((case for finding, case in judged if finding.pids[0] in findings[0].pids), None)
    main = main or max(cases, key=lambda case: case.curves.resident.level or 0, default=None)
    pauses = [snapshot.pause_seconds for history in histories for snapshot in history.snapshots]
    steps = [max(s.meters.get(meters.STEPS, 0) for s in history.samples) for history in histories]
    return Diagnosis(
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
        seconds_to_limit=_seconds_to_limit(judged) if verdict in ALARMS else None,
        smallest_visible_bytes_per_second=_smallest_visible(main) if main and verdict == "steady" else None,
        longest_pause_seconds=max(pauses, default=None),
        curve_bytes=_curve(main) if main else (),
        advice=" ".join(filter(None, [advice, *_forgotten(histories)])) or None,
        command=run.command,
        versions=_versions(histories, findings),
        unseen=_unseen(histories, cases),
    )


def _can_be_judged(history: History, run_seconds: float) -> bool:
    lifetime = history.samples[-1].seconds - history.samples[0].seconds
    return (history.process.is_root or lifetime >= min(_LEAST_CHILD_SHARE * run_seconds, 60.0)) and can_judge(history)


def findings_of(case: Case) -> list[Finding]:
    piled = handles.find(case)
    on_device = [device.with_forecast(case, finding) for finding in device.find(case)]
    on_host = growth.find(case, piled)
    if separate := sum(finding.bytes_per_second or 0.0 for finding in on_host):
        piled = [handles.without(case, finding, separate) for finding in piled]
    on_host += calm.find(case)
    # A tensor on a device also has a small object on the host.
    on_host = [finding for finding in on_host if finding.holder not in {other.holder for other in on_device}]
    return routes.name(case, piled + on_device + on_host)


def _is_trifle(finding: Finding) -> bool:
    return (
        finding.kind == "bounded" and finding.level_bytes is not None and finding.level_bytes < calm.LEAST_BOUNDED_BYTES
    )


def _rank(finding: Finding, seconds: float) -> tuple[bool, float]:
    size = finding.bytes_gained or (finding.bytes_per_second or 0.0) * seconds
    weight = _ALLOCATOR_WEIGHT if finding.holder in (calm.MALLOC, device.CACHE) else 1
    return finding.kind not in ALARMS, -size * weight


def _decide(findings: list[Finding], cases: list[Case]) -> tuple[Verdict, str | None]:
    if findings and findings[0].kind in ALARMS:
        return findings[0].kind, None
    has_garbage = any(finding.kind == "garbage" for finding in findings)
    if not has_garbage and any(calm.is_unsettled(case) and not case.live_rate for case in cases):
        return (
            "inconclusive",
            "Memory was still growing, but unevenly or more and more slowly. Run at least three times as long.",
        )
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


def _smallest_visible(case: Case) -> float:
    """Return the rate that would have stood out whichever meter it had moved."""
    curves = case.curves
    native, least = (
        (curves.native, LEAST_NATIVE_BYTES) if curves.native.level else (curves.resident, LEAST_RESIDENT_ALONE_BYTES)
    )
    blocks = max(LEAST_BLOCKS, 3 * curves.blocks.noise) * meters.BYTES_PER_BLOCK
    return 1.25 * max(least, 3 * native.noise, blocks) / curves.seconds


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


def _curve(case: Case) -> tuple[float, ...]:
    points = case.curves.resident.points
    return tuple(value for _, value in envelope.lowest(points, _CURVE_POINTS)) if points else ()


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
