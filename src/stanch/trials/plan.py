"""Choose each trial from what the earlier ones showed."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile

from stanch import knowledge
from stanch.analysis.findings.case import Case, can_judge
from stanch.analysis.heap.expressions import NATIVE_CODE
from stanch.analysis.meters.totals import Total
from stanch.analysis.trials import experiments
from stanch.analysis.verdict import findings_of
from stanch.knowledge._evidence import Evidence
from stanch.knowledge._facts import Fix
from stanch.model import meters
from stanch.model.debug import describe_failure
from stanch.model.diagnosis import Diagnosis, Progress
from stanch.model.errors import StanchError
from stanch.model.records import Condition, Ending, Recording, Trial
from stanch.supervisor.evidence.investigator import Depth
from stanch.trials import changes, evidence, results, routines
from stanch.trials.lab import Lab
from stanch.trials.routines import Patience
from stanch.trials.session import Session

_SENSITIVITY = 12.0  # Between steps, the meters are that much quieter.
_DEEP = Depth(snapshots=routines.SNAPSHOTS, windows=1, sensitivity=_SENSITIVITY)
_SHALLOW = Depth(snapshots=0, windows=0)
_CALM_SECONDS = 2.0
_GROWING_SECONDS = 2.5
_QUICK_SECONDS = 1.0
_SIDE_TRIAL_SECONDS = 7.0
_PYTHON_CACHE_SECONDS = 6.0  # The limit of a cache written in Python can usually be read.
_SHOWN_COUNT, _SHOWN_READINGS = 5, 20
_SHAPES_KEPT = 8
_GARBAGE_STEPS = 30
_SLOWEST_REMEDY = 4.0
_RELOADS = 5
_MOST_REMEDIES = 8  # As many as fit on a screen beside the findings.


class WorkloadError(StanchError):
    """The workload does not run. `output` is what it printed."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


def quick_check(lab: Lab) -> Diagnosis:
    """Say only whether the workload leaks, and what holds it."""
    _baseline(lab, Patience(_QUICK_SECONDS * 1.5, _QUICK_SECONDS, lab.caps.trial_seconds), replace(_DEEP, windows=0))
    return lab.diagnosis


def check(lab: Lab) -> Diagnosis:
    baseline = _baseline(lab, Patience(_CALM_SECONDS, _GROWING_SECONDS, lab.caps.trial_seconds), _DEEP)
    diagnosis = lab.diagnosis
    if baseline.ending in ("hung", "crashed", "failed"):
        return diagnosis
    if diagnosis.verdict == "steady":
        _try_other_conditions(lab)
        return lab.diagnosis
    finding = diagnosis.findings[0] if diagnosis.findings else None
    if finding is None or lab.writer.recording().histories[0].process.pid not in finding.pids:
        return diagnosis  # Trials are compared by their first process alone.
    total = lab.trials.total()
    fewest = _GARBAGE_STEPS if finding.kind == "garbage" else 0
    reference = lab.run(
        Trial("reference"),
        lambda s, _: routines.for_a_while(s, total, baseline.steps // 2, fewest),
        _SHALLOW,
        suspect=lambda _: None,
    )
    if finding.kind not in ("garbage", "backlog"):
        _find_trigger(lab, reference)
        diagnosis = _look_for_plateau(lab, baseline)
    _try_remedies(lab, diagnosis, reference)
    return lab.diagnosis


def interrupted(recording: Recording) -> Diagnosis:
    diagnosis = experiments.diagnose(recording)
    verdict = "inconclusive" if diagnosis.verdict == "steady" else diagnosis.verdict
    return replace(diagnosis, verdict=verdict, advice="The trials were interrupted.")


def _baseline(lab: Lab, patience: Patience, depth: Depth) -> Trial:
    trial = _watch_closely(lab, "baseline", patience, depth)
    name = lab.workload.name
    if trial.error == "no step":
        raise StanchError(f"{name} has no function step(state, x)")
    if trial.steps and trial.failures == trial.steps:
        raise WorkloadError(f"every step of {name} raised an exception", lab.output)
    if not trial.steps and trial.ending == "failed":
        raise WorkloadError(f"{name} raised {trial.error} before its first step was done", lab.output)
    return trial


def _watch_closely(lab: Lab, condition: Condition, patience: Patience, depth: Depth) -> Trial:
    def drive(session: Session, title: str) -> Ending:
        return routines.until_settled(session, patience, lambda s: lab.tell(_progress(s, title)))

    return lab.run(Trial(condition), drive, depth, suspect=partial(_suspect, lab) if condition == "baseline" else None)


def _progress(session: Session, title: str) -> Progress:
    calm = list(takewhile(lambda sample: meters.DISTURBED not in sample.meters, session.history().samples))
    for total in (Total.LIVE, Total.DEVICE, Total.RESIDENT, Total.THREADS, Total.DESCRIPTORS):
        rate = total.per_step(calm, from_start=False)
        if rate and rate * calm[-1].meters[meters.STEPS] >= (
            _SHOWN_COUNT if total.is_count else _SHOWN_READINGS * total.readable
        ):
            return Progress(title, session.steps, True, None if total.is_count else rate)
    return Progress(title, session.steps)


def _suspect(lab: Lab, session: Session) -> str | None:
    """Look at the holders while they are there, and name the container to empty."""
    history = session.history()
    if not can_judge(history):
        return None
    case = Case(history)
    named = [finding.holder for finding in findings_of(case)]
    if named:
        lab.facts |= session.order("describe", list(filter(None, named))) | {"mapped_files": session.mapped_files()}
    return next((holder.container for holder in case.holders if [holder.expression] == named[:1]), None)


def _try_other_conditions(lab: Lab) -> None:
    applies: dict[Condition, bool] = {
        "new-threads": lab.facts["style"] in ("plain", "generator"),
        "reloads": lab.facts["has_state"],
    }
    for condition in filter(applies.get, applies):
        if not lab.has_time_for_another(1.0):
            lab.skip(condition)
            continue
        least_bytes = experiments.least_side_bytes(lab.trials, condition)
        _watch_closely(
            lab, condition, Patience(_QUICK_SECONDS, _GROWING_SECONDS, _SIDE_TRIAL_SECONDS, least_bytes), _DEEP
        )


def _find_trigger(lab: Lab, reference: Trial) -> None:
    yardstick = lab.trials.trigger_yardstick()
    if yardstick is None:
        return
    lab.run(Trial("repeats"), lambda s, _: routines.repeat_each_input(s, *yardstick), _SHALLOW, suspect=lambda _: None)
    if lab.diagnosis.trigger is None and reference.distinct_shapes > 1:

        def drive(session: Session, _: str) -> Ending:
            session.order("keep_to_shapes", _SHAPES_KEPT, session.feed())
            return routines.for_steps(session, reference.steps, _SLOWEST_REMEDY * routines.REFERENCE_SECONDS)

        lab.run(Trial("old-shapes"), drive, _SHALLOW)


def _look_for_plateau(lab: Lab, baseline: Trial) -> Diagnosis:
    """A cache is a straight line until it is full, whether its keys are the inputs, a counter or the time."""
    diagnosis = lab.diagnosis
    finding = lab.trials.main.findings[0]
    if diagnosis.verdict != "leak" or finding.layer in ("threads", "descriptors"):
        return diagnosis
    if baseline.ending != "enough" or baseline.inputs_ran_out_at:
        return diagnosis
    has_no_owner = finding.holder in (None, NATIVE_CODE)
    # No cache of inputs grows with a repeated one, and no cache of any kind loses track of its entries.
    looks_lost = has_no_owner and diagnosis.trigger in ("every-step", "some-inputs", "errors")
    is_opaque = (finding.layer == "native" or has_no_owner) and not looks_lost and not finding.kept_at
    seconds = lab.caps.trial_seconds if is_opaque else min(_PYTHON_CACHE_SECONDS, lab.caps.trial_seconds)
    lab.run(
        Trial("long"),
        lambda s, title: routines.until_level(s, seconds, lambda s: lab.tell(_progress(s, title))),
        _SHALLOW,
    )
    return lab.diagnosis


def _try_remedies(lab: Lab, diagnosis: Diagnosis, reference: Trial) -> None:
    if not diagnosis.findings or not lab.trials.remedy_yardstick():
        return
    samples = lab.trials.samples("reference")
    seconds = _SLOWEST_REMEDY * max(routines.REFERENCE_SECONDS, samples[-1].seconds - samples[0].seconds)
    seconds = min(seconds + _RELOADS * lab.facts["setup_seconds"], lab.caps.trial_seconds)

    def drive(session: Session, _title: str) -> Ending:
        return routines.for_steps(session, reference.steps, seconds)

    signature = changes.Signature(lab.workload, lab.facts["style"], reference.steps)
    for fix, change in _changes(lab, evidence.gather(lab, diagnosis.findings), signature):
        has_cure = any(remedy.cured for remedy in lab.diagnosis.remedies)
        if has_cure and fix.is_last_resort:
            continue
        tried = len(lab.diagnosis.remedies)  # The likeliest is tried even if the plateau trial has used up the time.
        if tried >= _MOST_REMEDIES or (tried and not lab.has_time_for_another(0.5 if has_cure else 1.0)):
            lab.skip(change.summary)
            continue
        trial = Trial("remedy", summary=change.summary, change=change.text, is_for_free_heap=fix.is_for_free_heap)
        lab.run(trial, drive, _SHALLOW, change.settings, change.code)
        _compare_results(lab, change, drive)


def _changes(lab: Lab, facts: Evidence, signature: changes.Signature) -> Iterator[tuple[Fix, changes.Change]]:
    for fix in knowledge.fixes():
        try:
            change = changes.write(fix, facts, signature)
        except Exception as error:  # It may be another package's.
            lab.note_unseen(f"A remedy: {describe_failure(error, 'its test of the evidence')}.")
        else:
            if change:
                yield fix, change


def _compare_results(lab: Lab, change: changes.Change, drive: Callable[[Session, str], Ending]) -> None:
    """Judge the last trial's results, if it stopped the growth."""
    if not any(remedy.cured and remedy.change == change.text for remedy in lab.diagnosis.remedies):
        return

    def untreated() -> list[bytes]:
        return [lab.results[i] for i, trial in enumerate(lab.writer.run.trials) if trial.condition == "reference"]

    index = len(lab.writer.run.trials) - 1
    if len(untreated()) == 1 and results.differences(untreated()[0], lab.results[index]):
        lab.amend(index, results_changed=True)  # In case the next trial is interrupted.
        lab.run(Trial("reference"), drive, _SHALLOW)
    reference, control = [*untreated(), b""][:2]
    comparison = results.compare(reference, lab.results[index], control, change.period_steps)
    lab.amend(index, results_changed=comparison.has_changed, uncompared=comparison.uncompared)
