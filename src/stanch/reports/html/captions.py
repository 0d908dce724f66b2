"""What the page says of its charts: what each one measures, and why two figures of one growth differ."""

from stanch.model.charts import Basis, Chart, ProcessCharts, Tree
from stanch.model.diagnosis import Diagnosis
from stanch.reports import words

_ALIKE_SHARE = 0.15  # Figures that are nearer than this need no explaining.
BASES: dict[Basis, str] = {
    "resident": "resident memory",
    "in use": "memory in use",
    "threads": "threads",
    "descriptors": "descriptors",
    "device": "live device memory",
    "device reserved": "reserved device memory",
}


def of_chart(chart: Chart, process: ProcessCharts, diagnosis: Diagnosis) -> str:
    sentences = []
    if any(line.style == "account" for line in chart.lines):
        sentences.append("Accounts are measured at the snapshots (the columns), and joined by straight lines.")
        if chart.peak and not process.has_ledger:
            sentences.append("Here they are estimates of Python's objects, and do not add up to the resident memory.")
    if chart.fit:
        unit = " per step" if chart.is_by_step else "/s"
        fitted = "all resident memory" if chart.fit.basis == "resident" else "what is in use of malloc and the pools"
        sentences.append(f"The fit is of {fitted}: {words.size(chart.fit.slope)}{unit}.")
        first = next((finding for finding in diagnosis.findings[:1] if process.pid in finding.pids), None)
        stated = first and (first.bytes_per_step if chart.is_by_step else first.bytes_per_second)
        if first and stated and _differ(stated, chart.fit.slope):
            why = (
                f"is that of {len(first.pids)} processes together"
                if len(first.pids) > 1
                else "counts only what the first finding holds, without other holders and free heap"
                if stated < chart.fit.slope
                else "counts memory in use, which can fill free heap or stay untouched without becoming resident"
                if chart.fit.basis == "resident"
                else "is the first finding's, whose memory need not all be malloc's"
            )
            sentences.append(f"The headline's {words.size(stated)}{unit} {why}.")
    return " ".join(sentences)


def of_tree(tree: Tree, process: ProcessCharts) -> str:
    if tree.kind == "stacks":
        return "Callers are above what they call. A trace covers a short window, so go by its shares."
    sizes = "Resident bytes" if process.has_ledger else "Estimated sizes of Python's objects"
    growth = " Growth is since the first snapshot of the work." if any(m.is_gain for m in tree.measures) else ""
    return f"{sizes} at the last snapshot, each counted under the first path that reaches it.{growth}"


def of_fixes(diagnosis: Diagnosis) -> str:
    untreated = diagnosis.unchanged_bytes_per_step
    stated = diagnosis.findings[0].bytes_per_step if diagnosis.findings else None
    if untreated is None or stated is None or not _differ(untreated, stated):
        return ""
    return (
        f"Compare the fixes with {words.size(untreated)}: the whole process's growth over the same steps of another "
        f"trial. The headline's {words.size(stated)} is the first finding's alone, over the steps that were watched."
    )


def ending(process: ProcessCharts, diagnosis: Diagnosis) -> str:
    status = process.exit_status
    if diagnosis.out_of_memory and process.role == "main" and status:
        return "killed: out of memory"
    if status is None:
        return "last seen" if process.trial is None else "end of the trial"
    return f"signal {-status}" if status < 0 else f"exit {status}"


def _differ(one: float, other: float) -> bool:
    return abs(one - other) > _ALIKE_SHARE * max(one, other)
