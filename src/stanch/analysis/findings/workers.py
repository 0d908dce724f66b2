"""Make one finding of those that identical workers share."""

from collections import defaultdict
from dataclasses import replace

from stanch.model.diagnosis import Finding

_ALIKE_RATES = 2.0


def group(findings: list[Finding]) -> list[Finding]:
    groups: dict[tuple[object, ...], list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[_key(finding if finding.holder else _named_twin(finding, findings))].append(finding)
    return [_together(alike) if len(alike) > 1 else alike[0] for alike in groups.values()]


def _key(finding: Finding) -> tuple[object, ...]:
    return finding.kind, finding.layer, finding.process, finding.holder, None if finding.holder else finding.held


def _named_twin(finding: Finding, findings: list[Finding]) -> Finding:
    """Of many workers, some may get too few snapshots. Such a one goes with another that grows at the same rate."""
    rate = finding.bytes_per_second or 0.0
    twins = (
        other
        for other in findings
        if other.holder
        and (other.kind, other.process) == (finding.kind, finding.process)
        and other.pids != finding.pids
        and (other.layer == finding.layer or {other.layer, finding.layer} == {"python", "native"})
        and rate / _ALIKE_RATES < (other.bytes_per_second or 0.0) < rate * _ALIKE_RATES
    )
    return next(twins, finding)


def _together(alike: list[Finding]) -> Finding:
    def total(field: str) -> float | None:
        values = [value for finding in alike if (value := getattr(finding, field)) is not None]
        return sum(values) if values else None

    best = max(
        alike, key=lambda finding: (bool(finding.holder), finding.site_evidence == "allocated", bool(finding.site))
    )
    intervals = [interval for finding in alike if (interval := finding.bytes_per_second_interval)]
    interval = sum(low for low, _ in intervals), sum(high for _, high in intervals)
    notes = best.notes
    if best.holder and (unnamed := sum(not finding.holder for finding in alike)):
        notes += (f"The holder was not seen in {unnamed} of these processes, which grow at about the same rate.",)
    return replace(
        best,
        bytes_per_second=total("bytes_per_second"),
        bytes_per_second_interval=interval if len(intervals) == len(alike) else None,
        bytes_gained=total("bytes_gained"),
        level_bytes=total("level_bytes"),
        count_per_second=total("count_per_second"),
        pids=tuple(dict.fromkeys(pid for finding in alike for pid in finding.pids)),
        route=best.route or next((finding.route for finding in alike if finding.route), None),
        notes=notes,
    )
