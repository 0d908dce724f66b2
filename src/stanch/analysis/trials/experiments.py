"""Diagnose a recording of trials: the verdict from one, and trigger, proof and remedies from comparing them."""

from dataclasses import replace

from stanch.analysis import verdict
from stanch.analysis.meters.totals import Total
from stanch.analysis.trials import proof, remedies, triggers
from stanch.analysis.trials.recorded import Trials, mostly_raised, with_caveats
from stanch.model import meters
from stanch.model.diagnosis import ALARMS, Diagnosis, Finding, Hazard, Trigger
from stanch.model.records import Condition, Recording

_LEAST_SIDE_BYTES: dict[Condition, float] = {"new-threads": 1e6, "reloads": 4e6}
_WARM_UP_SLACK = 1.5
_VARIATIONS: tuple[tuple[Condition, Trigger, str], ...] = (
    ("new-threads", "new-threads", "it is flat in one thread, and grows when each step has a new one"),
    ("reloads", "reloads", "it is flat with one setup(), and grows when that is repeated"),
)
_SLOWED_SHARE = 0.5  # Of the first rate. Trials of one leak differ by much less.
_TAIL_SHARE = 0.2  # Of the long trial's steps. It ends soon after a plateau begins.


def diagnose(recording: Recording) -> Diagnosis:
    """Diagnose any recording, with trials or without."""
    return compare(Trials(recording)) if recording.run.trials else verdict.diagnose(recording)


def compare(trials: Trials) -> Diagnosis:
    diagnosis = trials.main
    if untried := trials.recording.run.untried:
        note = f"Left out to save time: {'; '.join(untried)}. A higher --max-seconds leaves time for more."
        diagnosis = replace(diagnosis, unseen=(*diagnosis.unseen, note))
    diagnosis = _with_hazards(trials, diagnosis)
    if not diagnosis.findings:
        return diagnosis
    diagnosis = _with_plateau(trials, diagnosis)
    first = proof.with_proof(trials, diagnosis.findings[0])
    if first.kind == "leak" and len(diagnosis.findings) == 1 and (stranded := trials.stranded_per_step()):
        note = f"In some trials a step also stranded {stranded / 1e3:,.0f} kB of free heap: see the malloc fixes."
        first = replace(first, notes=(*first.notes, note))
    diagnosis = replace(diagnosis, findings=(first, *diagnosis.findings[1:]), remedies=remedies.measure(trials))
    diagnosis = replace(diagnosis, unchanged_bytes_per_step=remedies.unchanged_bytes_per_step(trials))
    if diagnosis.verdict == "leak" and diagnosis.remedies and not diagnosis.remedies[0].cured:
        diagnosis = replace(diagnosis, advice=diagnosis.advice or remedies.containment(trials))
    if yardstick := trials.trigger_yardstick():
        others = trials.samples("repeats"), trials.samples("old-shapes")
        trigger, detail = triggers.find(*yardstick, *others, trials.all[0].distinct_shapes)
        diagnosis = replace(diagnosis, trigger=trigger, trigger_detail=detail)
    return diagnosis


def least_side_bytes(trials: Trials, condition: Condition) -> float:
    """Under a condition that the user did not ask about, a library's threads and caches warm up for longer.

    And those that filled in the baseline fill here too.
    """
    return _LEAST_SIDE_BYTES[condition] + _WARM_UP_SLACK * max(0.0, Total.LIVE.gain(trials.samples("baseline")) or 0.0)


def is_material(finding: Finding, steps: int, least_bytes: float) -> bool:
    return finding.layer in ("threads", "descriptors") or (finding.bytes_per_step or 0.0) * steps >= least_bytes


def _with_hazards(trials: Trials, diagnosis: Diagnosis) -> Diagnosis:
    """What grows only under stanch's own variations is not the workload's verdict."""
    hazards, notes = [], []
    for condition, trigger, detail in _VARIATIONS:
        if not (trial := trials.find(condition)):
            continue
        side, least_bytes = trials.judge(condition), least_side_bytes(trials, condition)
        if side.verdict in ALARMS and is_material(side.findings[0], side.steps or 0, least_bytes):
            hazards.append(Hazard(trigger, detail, side.findings[0]))
        elif mostly_raised(trial.failures, trial.steps):
            notes.append(f"{condition}: the steps raise under that condition.")
        elif side.verdict == "inconclusive":
            notes.append(f"{condition}: too few steps ran to judge it.")
    if hazards:
        diagnosis = replace(diagnosis, trigger=hazards[0].trigger, trigger_detail=hazards[0].detail)
    return replace(diagnosis, hazards=tuple(hazards), unseen=(*diagnosis.unseen, *notes))


def _has_slowed(trials: Trials) -> bool:
    """Without snapshots a faint leak may go unnamed, so the total that showed it must itself have slowed."""
    total, samples = trials.total(), trials.samples("long")
    tail = [s for s in samples if s.meters[meters.STEPS] >= (1 - _TAIL_SHARE) * samples[-1].meters[meters.STEPS]]
    first, last = total.per_step(trials.samples("reference")), total.per_step(tail)
    return first is not None and last is not None and last < _SLOWED_SHARE * first


def _with_plateau(trials: Trials, diagnosis: Diagnosis) -> Diagnosis:
    """The long trial has no snapshots: it gives the shape, and the baseline says whose it is."""
    if not (trial := trials.find("long")):
        return diagnosis
    long, samples = trials.judge("long"), trials.samples("long")
    if (long.steps or 0) <= (diagnosis.steps or 0) or mostly_raised(trial.failures, trial.steps):
        return diagnosis
    if long.verdict in ALARMS:
        if trial.ending == "memory" or trial.inputs_ran_out_at:  # Why it could look no further.
            diagnosis = with_caveats(diagnosis, replace(trial, failures=0, distinct_inputs=0))
        return replace(diagnosis, steps=long.steps, seconds=long.seconds, curve_bytes=long.curve_bytes)
    if trial.inputs_ran_out_at or trial.ending not in ("enough", "time") or not _has_slowed(trials):
        return diagnosis
    if long.verdict == "inconclusive":
        return replace(diagnosis, verdict=long.verdict, advice=long.advice, steps=long.steps, seconds=long.seconds)
    level = trials.total().gain(samples)
    first = replace(diagnosis.findings[0], kind="bounded", level_bytes=level, bytes_gained=level)
    first = replace(first, bytes_per_second=None, bytes_per_second_interval=None)
    return replace(long, verdict="bounded", findings=(first,), unseen=diagnosis.unseen, versions=diagnosis.versions)
