"""The sentences and figures that every report shares."""

from stanch.model.diagnosis import ALARMS, Diagnosis, Finding, Remedy, listed
from stanch.model.ledger import MAPPED_FILES

_BARS = "▁▂▃▄▅▆▇█"
_LEAST_BAR_BYTES = 4e6  # A flat curve must not be stretched until its noise fills the height.
_PIDS_LISTED = 4
_ACCOUNTS_LISTED = 5
_WHOLE_SHARE = 0.9  # A shorter stretch is not called the run.
_NOTABLE_SHARE = 1.1  # A peak that is so far above the end gets a row of its own.
_NOTABLE_FILE_BYTES = 20e6
_PLAIN = str.maketrans({"→": "->", "⇄": "<->", "…": "...", "±": "+/-", "✓": "+", "✗": "x"})
_SITE_TITLES = {"allocated": "Made at", "started": "Started at", "running": "Running at"}


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if abs(count) < 999.5:
            return f"{count:.0f} {unit}" if unit == "B" or abs(count) >= 9.95 else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 9.95 else f"{seconds:.1f} s"


def printable(text: str) -> str:
    """Names come from the watched program, or from someone else's recording: they must not drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def for_encoding(text: str, encoding: str) -> str:
    return (
        text
        if encoding.lower().startswith("utf")
        else text.translate(_PLAIN).encode("ascii", "backslashreplace").decode()
    )


def sparkline(values: tuple[float, ...]) -> str:
    low = min(values, default=0.0)
    height = max(max(values, default=0.0) - low, _LEAST_BAR_BYTES)
    return "".join(_BARS[round((value - low) / height * (len(_BARS) - 1))] for value in values)


def amount(finding: Finding) -> str:
    parts = []
    if finding.count_per_second is not None:
        parts.append(f"{finding.count_per_second:,.1f} {finding.layer}/s")
    if finding.bytes_per_step is not None:
        parts.append(f"{size(finding.bytes_per_step)} per step")
    if finding.bytes_per_second is not None:
        interval = finding.bytes_per_second_interval
        spread = f" (±{size((interval[1] - interval[0]) / 2)}/s)" if interval else ""
        parts.append(f"{size(finding.bytes_per_second)}/s{spread}")
    if finding.kind == "garbage" and finding.level_bytes is not None:
        parts.append(f"up to {size(finding.level_bytes)} seen waiting for a collection")
    elif finding.kind == "bounded" and finding.level_bytes is not None:
        is_reached = finding.bytes_per_second is None
        parts.append(
            f"grew by {size(finding.level_bytes)} and stopped" if is_reached else f"up to {size(finding.level_bytes)}"
        )
    elif finding.kind == "peak" and finding.level_bytes is not None:
        rise = f"rose by {size(finding.bytes_gained)} to" if finding.bytes_gained else "was refused more at"
        parts.append(f"{rise} {size(finding.level_bytes)}")
    elif finding.kind == "allocator" and finding.bytes_gained is not None:
        parts.append(f"{size(finding.bytes_gained)} kept for reuse")
    return ", ".join(parts)


def headline(diagnosis: Diagnosis) -> str:
    extent = f"{diagnosis.steps:,} steps" if diagnosis.steps else duration(diagnosis.seconds)
    if diagnosis.verdict == "inconclusive":
        return diagnosis.advice or ""
    if not diagnosis.steps and diagnosis.judged_seconds and diagnosis.verdict != "peak":
        start, end = diagnosis.judged_seconds
        extent = f"{duration(end - start)} of work" if end - start < _WHOLE_SHARE * diagnosis.seconds else extent
    if not diagnosis.findings:
        smallest = diagnosis.smallest_visible_bytes_per_second
        if not smallest:
            return f"No growth in {extent}."
        outside = diagnosis.smallest_visible_outside_heap_bytes_per_second
        leak, other = (_pace(rate or 0.0, diagnosis) for rate in (smallest, outside))
        elsewhere = f" ({other} outside malloc and Python's heap)" if outside and outside > smallest else ""
        return f"No growth in {extent}. A leak of {leak} would have shown{elsewhere}."
    first = diagnosis.findings[0]
    if diagnosis.verdict not in ALARMS:
        return f"{amount(first)}, in {extent}."
    text = f"{amount(first)}, no plateau in {extent}."
    forecasts = [(f.seconds_to_descriptor_limit, "Descriptors run out") for f in diagnosis.findings]
    forecasts += [(f.seconds_to_device_limit, "The device is full") for f in diagnosis.findings]
    if diagnosis.limit_bytes and not diagnosis.out_of_memory:
        forecasts.append(
            (diagnosis.seconds_to_limit, f"The {diagnosis.limit_source}'s {size(diagnosis.limit_bytes)} is full")
        )
    soonest = min(((seconds, event) for seconds, event in forecasts if seconds is not None), default=None)
    return text + (f" {soonest[1]} in {duration(soonest[0])}." if soonest else "")


def _pace(bytes_per_second: float, diagnosis: Diagnosis) -> str:
    if diagnosis.steps and diagnosis.processes == 1:  # Otherwise the rate is of one, and the steps are of all.
        return f"{size(bytes_per_second * diagnosis.seconds / diagnosis.steps)} per step"
    return f"{size(bytes_per_second)}/s"


def sizes(diagnosis: Diagnosis) -> str:
    """Return the resident memory at the start and the end of the work, and at its peak."""
    start, end, peak = diagnosis.start_bytes, diagnosis.end_bytes, diagnosis.peak
    parts = [f"{size(start)} → {size(end)}" if start and end else "", f"peak {size(peak.bytes)}" if peak else ""]
    return ", ".join(filter(None, parts))


def memory_rows(diagnosis: Diagnosis) -> list[tuple[str, list[str]]]:
    """Return the rows that say where the memory was at the peak, and where it is."""
    rows = []
    peak = diagnosis.peak
    if peak and (diagnosis.verdict == "peak" or peak.bytes >= _NOTABLE_SHARE * (diagnosis.end_bytes or 0)):
        process = f" in {peak.process} (pid {peak.pid})" if diagnosis.processes > 1 else ""
        place = [] if diagnosis.verdict == "peak" else [f"running {frame}" for frame in peak.site[-1:]]
        held = [f"{size(holder.bytes):>7}  {holder.holder}" for holder in peak.holders[:_ACCOUNTS_LISTED]]
        rows.append(
            ("Peak", [f"{size(peak.bytes)} at {duration(peak.seconds)}{process}{_limit(diagnosis)}", *place, *held])
        )
    largest = [f"{size(account.bytes):>7}  {account.holder}" for account in diagnosis.accounts[:_ACCOUNTS_LISTED]]
    if any(a.holder == MAPPED_FILES and a.bytes >= _NOTABLE_FILE_BYTES for a in diagnosis.accounts):
        largest.append(
            "Pages of mapped files count as resident, but are no leak: the kernel takes them back when it must."
        )
    return rows + ([("Memory", largest)] if largest else [])


def _limit(diagnosis: Diagnosis) -> str:
    if limit := diagnosis.address_space_limit_bytes:
        return f". Its address space is limited to {size(limit)} (RLIMIT_AS), which also counts what is only reserved"
    if not diagnosis.limit_bytes or not diagnosis.peak:
        return ""
    share = diagnosis.peak.bytes / diagnosis.limit_bytes
    return f", {share:.0%} of the {diagnosis.limit_source}'s {size(diagnosis.limit_bytes)}"


def details(finding: Finding, diagnosis: Diagnosis) -> list[tuple[str, list[str]]]:
    """Return a finding's rows, each a title and its lines."""
    process = f"{finding.process} (pid {listed(finding.pids, _PIDS_LISTED)})"
    if len(finding.pids) > 1:
        process += f", {len(finding.pids)} processes together"
    share, trigger, detail = finding.released_share, diagnosis.trigger, diagnosis.trigger_detail
    is_first = finding is diagnosis.findings[0]
    rows = [
        ("Process", [process] if diagnosis.processes > 1 else []),
        ("Route", [finding.route] if finding.route else []),
        ("Held by", [finding.holder or "unknown"]),
        ("Kept at", list(finding.kept_at)),
        ("Proof", [f"releasing it freed {share:.0%} of the growth"] if share is not None else []),
        ("Piles up", [finding.held] if finding.held else []),
        (
            _SITE_TITLES[finding.site_evidence or "allocated"],
            [*finding.site[:1], *("→ " + f for f in finding.site[1:])],
        ),
        ("Trigger", [f"{trigger.replace('-', ' ')}: {detail}" if trigger else detail] if detail and is_first else []),
        ("Note", list(finding.notes)),
    ]
    return [(title, lines) for title, lines in rows if lines]


def hazards(diagnosis: Diagnosis) -> list[str]:
    return [
        f"{hazard.detail.capitalize()}: {amount(hazard.finding)}, held by {hazard.finding.holder or 'unknown'}"
        + "".join(f", at {frame}" for frame in hazard.finding.site[:1])
        for hazard in diagnosis.hazards
    ]


def remedy_cells(remedy: Remedy) -> tuple[str, str, str]:
    remark = remedy.problem or remedy.caveat
    title = f"{'✓' if remedy.cured else '✗'} {remedy.summary}" + (f" ({remark})" if remark else "")
    per_step = "unknown" if remedy.bytes_per_step is None else size(remedy.bytes_per_step)
    return title, per_step, "unknown" if remedy.speed is None else f"{remedy.speed:.2g}x"


def unchanged_cells(diagnosis: Diagnosis) -> tuple[str, str, str]:
    per_step = diagnosis.unchanged_bytes_per_step
    return "none, over the same steps", "unknown" if per_step is None else size(per_step), "1x"


def ending(diagnosis: Diagnosis) -> str | None:
    if diagnosis.out_of_memory:
        return "The program was killed for running out of memory."
    if diagnosis.advice and diagnosis.verdict != "inconclusive":
        return diagnosis.advice
    status = diagnosis.exit_status
    return f"The program was ended by signal {-status}." if status and status < 0 else None
