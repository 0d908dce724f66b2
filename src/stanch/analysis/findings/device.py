"""Findings of device memory, in three layers: live tensors, the framework's cache, and all outside any framework."""

from dataclasses import replace

from stanch.analysis.findings import growth
from stanch.analysis.findings.case import Case
from stanch.analysis.findings.memory import Memory
from stanch.analysis.findings.table import Facts, Trend
from stanch.analysis.heap import garbage, holders
from stanch.analysis.heap.expressions import NATIVE_CODE
from stanch.analysis.meters.curves import LEAST_DRIVER_BYTES, Curve
from stanch.model import meters
from stanch.model.diagnosis import ALARMS, Finding
from stanch.model.records import History, Snapshot

CACHE = "the framework's device cache"

_GROWN = ("rising", "slowing", "stairs", "saturated")


def find(case: Case) -> list[Finding]:
    curves = case.curves
    findings = growth.find(case, _live(case)) if curves.device_live.level is not None else []
    cached = curves.device_reserved.gain - curves.device_live.gain
    if curves.device_reserved.shape in _GROWN and cached >= LEAST_DRIVER_BYTES:
        held = "free blocks and fragments, kept for reuse"
        findings.append(
            case.finding(Facts("free", "stopped"), "device", None, None, holder=CACHE, held=held, bytes_gained=cached)
        )
    if curves.device_outside.shape in _GROWN:
        findings.append(_outside(case, curves.device_outside, "rising" if curves.device_outside.rises else "stopped"))
    elif curves.device_counter.rises and not findings:
        note = "Only Windows' GPU Process Memory counters show this, and they can rise without a leak (KB4490156)."
        findings.append(replace(_outside(case, curves.device_counter, "undecided"), notes=(note,)))
    return [_with_forecast(case, finding) for finding in findings]


def _on_device(snapshot: Snapshot) -> Snapshot:
    return replace(
        snapshot,
        nodes=tuple(
            node._replace(total_bytes=node.device_bytes, native_bytes=0, untouched_bytes=0, released_bytes=0)
            for node in snapshot.nodes
        ),
    )


def _live(case: Case) -> Memory:
    curve = case.curves.device_live
    snapshots = [_on_device(snapshot) for snapshot in case.paced_snapshots]
    return Memory(
        layer="device",
        rate=curve.per_second if curve.rises else None,
        gain_bytes=curve.gain if curve.shape in _GROWN else 0.0,
        least_bounded_bytes=LEAST_DRIVER_BYTES,
        snapshots=snapshots,
        holders=holders.find(snapshots, case.curves.is_between_steps),
        garbage=garbage.find(snapshots),
        sites=case.sites("device") or case.sites("running")[:1],
        headroom_bytes=_free_bytes(case),
    )


def _outside(case: Case, curve: Curve, trend: Trend) -> Finding:
    return case.finding(
        Facts("unexplained", trend),
        "device",
        curve.per_second if curve.rises else None,
        next(iter(case.sites("running")), None),
        holder=NATIVE_CODE,
        held="device memory outside any framework, such as ONNX Runtime's or a raw cudaMalloc",
        bytes_gained=curve.gain,
        level_bytes=None if curve.rises else curve.gain,
    )


def _free_bytes(case: Case) -> float | None:
    values = next(
        (s.meters for s in reversed(case.curves.samples) if meters.total(s.meters, meters.DEVICE_FREE_PREFIX)), {}
    )
    return min((value for name, value in values.items() if name.startswith(meters.DEVICE_FREE_PREFIX)), default=None)


def _with_forecast(case: Case, finding: Finding) -> Finding:
    free = _free_bytes(case) if finding.layer == "device" and finding.kind in ALARMS else None
    return (
        replace(finding, seconds_to_device_limit=free / finding.bytes_per_second)
        if free and finding.bytes_per_second
        else finding
    )


def with_failures(findings: list[Finding], histories: list[History]) -> list[Finding]:
    """Say of an out-of-memory error whether the memory crept up, or one step does not fit."""
    for history in histories:
        failed = next((sample for sample in history.samples if sample.meters.get(meters.DEVICE_FAILURES)), None)
        if failed is None:
            continue
        note = f"An allocation of {failed.meters[meters.DEVICE_FAILED_BYTES] / 1e6:,.0f} MB ran out of device memory"
        for index, finding in enumerate(findings):
            if finding.layer == "device" and finding.kind != "allocator" and finding.bytes_per_second:
                findings[index] = replace(finding, notes=(f"{note}, which had crept up.", *finding.notes))
                return findings
        snapshot = next((s for s in history.snapshots if s.seconds >= failed.seconds), None)
        holder, held = holders.largest(_on_device(snapshot)) if snapshot else (None, None)
        level = meters.total(failed.meters, meters.DEVICE_LIVE_PREFIX)
        notes = (f"{note}. No creep was seen before: one step does not fit.",)
        process = history.process
        failure = Finding(
            "bounded",
            "device",
            None,
            holder=holder,
            held=held,
            level_bytes=level,
            process=process.name,
            pids=(process.pid,),
            notes=notes,
        )
        alarms = [finding for finding in findings if finding.kind in ALARMS]
        return [*alarms, failure, *findings[len(alarms) :]]
    return findings
