"""Choose what a page shows of a recording."""

from stanch.analysis.charts import fixes, timeline, trees
from stanch.analysis.findings import peaks
from stanch.analysis.findings.case import Case, can_judge
from stanch.model import meters
from stanch.model.charts import Charts, ProcessCharts, Role
from stanch.model.diagnosis import ALARMS, Diagnosis
from stanch.model.records import History, Recording, Run

_MOST_POINTS = 1200  # One for each pixel of a laptop's chart.
_FEWEST_POINTS = 60  # Still shows a curve's shape.


def charts_of(recording: Recording, diagnosis: Diagnosis) -> Charts:
    named = [pid for finding in diagnosis.findings for pid in finding.pids]
    ranks = {pid: rank for rank, pid in enumerate(dict.fromkeys(named))}
    histories = [history for history in recording.histories if history.samples]
    histories.sort(key=lambda history: (ranks.get(history.process.pid, len(ranks)), not history.process.is_root))
    # The later a process comes, the coarser its curves, so that a hundred workers make no huge page.
    processes = [
        _process(history, recording.run, diagnosis, max(_FEWEST_POINTS, _MOST_POINTS // rank))
        for rank, history in enumerate(histories, 1)
    ]
    return Charts(tuple(processes), fixes.charts(recording, _MOST_POINTS // 2) if diagnosis.remedies else {})


def _process(history: History, run: Run, diagnosis: Diagnosis, most_points: int) -> ProcessCharts:
    process, samples = history.process, history.samples
    is_leaking = any(f.kind in ALARMS and process.pid in f.pids for f in diagnosis.findings)
    case = Case(history) if (is_leaking or history.snapshots) and can_judge(history) else None
    judged = (case.snapshots if case else None) or history.snapshots[-1:]
    # Start-up's snapshots are not judged, but belong on a chart of the whole run.
    charted = [s for s in history.snapshots if s.seconds <= judged[-1].seconds and s.is_ledger == judged[-1].is_ledger]
    is_trial, peak = process.trial is not None, peaks.highest([history])
    line = timeline.Timeline(samples, is_trial, most_points)
    return ProcessCharts(
        name=process.name,
        pid=process.pid,
        role=_role(history),
        trial=process.trial,
        seconds=samples[-1].seconds - samples[0].seconds,
        peak_bytes=peak.bytes if peak else None,
        exit_status=run.exit_status if process.is_root and not is_trial else process.exit_status,
        snapshots=len(history.snapshots),
        has_ledger=any(snapshot.is_ledger for snapshot in charted),
        charts=line.charts(charted, peak, case.curves if case and is_leaking else None, run.limit_bytes),
        trees=tuple(filter(None, [trees.of_holders(judged, is_trial), trees.of_stacks(history.stacks)])),
    )


def _role(history: History) -> Role:
    process = history.process
    if process.is_root:
        return "main"
    if any(meters.SEGMENT_BYTES in sample.meters for sample in history.samples):
        return "tracker"
    return "forked" if process.forked else "spawned" if process.probed else "other"
