"""The trials of a recording, and the total to compare them by."""

from dataclasses import replace

from stanch.analysis import verdict
from stanch.analysis.meters.curves import LEAST_RESIDENT_BYTES
from stanch.analysis.meters.totals import Total
from stanch.model import meters
from stanch.model.diagnosis import ALARMS, Diagnosis
from stanch.model.records import Condition, History, Recording, Sample, Trial

_RESIDENT_DOMINATES = 3
_LEAST_SWING_BYTES = 500_000
_EVEN_SHARE = 0.8
_UNMETERED_SHARE = 0.1


class Trials:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.all = recording.run.trials
        self.main = with_caveats(self.judge("baseline"), self.all[0])

    def find(self, condition: Condition) -> Trial | None:
        return next((trial for trial in self.all if trial.condition == condition), None)

    def history(self, condition: Condition) -> History:
        """Return that of the trial's first process."""
        index = [trial.condition for trial in self.all].index(condition)
        return next(h for h in self.recording.histories if h.process.trial == index and h.process.is_root)

    def samples(self, which: Condition | int) -> list[Sample]:
        indexes = [i for i, trial in enumerate(self.all) if which in (i, trial.condition)][:1]
        roots = [h for h in self.recording.histories if h.process.is_root and h.process.trial in indexes]
        return [sample for history in roots for sample in history.samples if meters.STEPS in sample.meters]

    def judge(self, condition: Condition) -> Diagnosis:
        index = [trial.condition for trial in self.all].index(condition)
        histories = tuple(history for history in self.recording.histories if history.process.trial == index)
        diagnosis = verdict.diagnose(Recording(self.recording.run, histories))
        fresh_steps = self.all[index].inputs_ran_out_at
        if fresh_steps and diagnosis.verdict not in ALARMS:  # A plateau that came with the end of the inputs is none.
            end = max((s.seconds for s in self.samples(index) if s.meters[meters.STEPS] <= fresh_steps), default=0.0)
            fresh = tuple(replace(h, samples=tuple(s for s in h.samples if s.seconds <= end)) for h in histories)
            while_fresh = verdict.diagnose(Recording(self.recording.run, fresh))
            return while_fresh if while_fresh.verdict in ALARMS else diagnosis
        return diagnosis

    def total(self) -> Total:
        finding = self.main.findings[0]
        if finding.layer in ("threads", "descriptors"):
            return Total(finding.layer)
        reference = self.samples("reference") or self.samples("baseline")
        if finding.layer == "device":
            is_live = finding.kind != "allocator" and (Total.DEVICE.gain(reference) or 0) > 0
            return Total.DEVICE if is_live else Total.DEVICE_RESERVED
        is_unmetered = (Total.LIVE.per_step(reference) or 0.0) < _UNMETERED_SHARE * (finding.bytes_per_step or 0.0)
        is_resident = (finding.kind == "allocator" or is_unmetered) and finding.kind != "garbage"
        return Total.RESIDENT if is_resident and _is_mostly_resident(reference) else Total.LIVE

    def stranded_per_step(self) -> float | None:
        """Whether a leak strands free heap hangs on the heap's layout, so it may show in only some trials."""
        untreated = [self.samples(condition) for condition in ("baseline", "reference", "repeats")]
        rates = [Total.RESIDENT.per_step(s) for s in untreated if _is_mostly_resident(s) and _is_free_heap(s)]
        return max(filter(None, rates), default=None)

    def growth(self, total: Total, samples: list[Sample]) -> float | None:
        kind = self.main.findings[0].kind
        if kind == "garbage":
            return total.swing(samples)
        # The first steps are left out as warm-up, unless they are where most of the growth is.
        whole, later = (total.per_step(self.samples("reference"), from_start) or 0.0 for from_start in (True, False))
        return total.per_step(samples, from_start=kind not in ALARMS and later < _EVEN_SHARE * whole)

    def trigger_yardstick(self) -> tuple[Total, float] | None:
        total = self.total()
        growth = self.growth(total, self.samples("reference"))
        return (total, growth) if growth and growth > 0 else None

    def remedy_yardstick(self) -> tuple[Total, float] | None:
        total = self.total()
        growth = self.growth(total, self.samples("reference")) or 0.0
        least = _LEAST_SWING_BYTES if self.main.findings[0].kind == "garbage" else 0.0
        return (total, growth) if growth > least else None


def mostly_raised(failures: int, steps: int) -> bool:
    """Such a trial has measured the way to an error, and can say nothing good of the step."""
    return failures > steps - failures


def _is_mostly_resident(samples: list[Sample]) -> bool:
    live, resident = (total.gain(samples) or 0.0 for total in (Total.LIVE, Total.RESIDENT))
    return resident >= max(LEAST_RESIDENT_BYTES, _RESIDENT_DOMINATES * live)


def _is_free_heap(samples: list[Sample]) -> bool:
    first, last = (sample.meters.get(meters.MALLOC_FREE_BYTES, 0.0) for sample in (samples[0], samples[-1]))
    return last - first >= (Total.RESIDENT.gain(samples) or 0.0) / 2


def with_caveats(diagnosis: Diagnosis, trial: Trial) -> Diagnosis:
    notes = list(trial.unseen)
    if trial.inputs_ran_out_at:
        notes.append(f"New inputs after the first {trial.inputs_ran_out_at:,}: they ran out. A repeat can hide a leak.")
    elif trial.distinct_inputs == 1 and trial.steps > 1:
        notes.append("New inputs: the first ones are all the same. A repeat can hide a leak.")
    if trial.failures:
        notes.append(f"The ends of {trial.failures:,} of {trial.steps:,} steps, which raised an exception.")
    where = f" at {trial.stuck_at.file}:{trial.stuck_at.line} {trial.stuck_at.function}" if trial.stuck_at else ""
    error = trial.error or "an exception"
    advice = {
        "hung": f"Step {trial.steps + 1:,} hung{where}. If it is only slow, raise --max-seconds.",
        "crashed": f"The process ended with status {trial.exit_status} in step {trial.steps + 1:,}.",
        "failed": f"The step or its inputs raised {trial.error} after {trial.steps:,} steps.",
        "exhausted": f"After {trial.steps - trial.failures:,} steps had finished, the rest raised {error}.",
        "memory": f"The trial reached its memory cap after {trial.steps:,} steps. --max-memory raises it.",
    }.get(trial.ending or "")
    if not advice and mostly_raised(trial.failures, trial.steps) and diagnosis.verdict not in ALARMS:
        advice = f"{trial.failures:,} of {trial.steps:,} steps raised {error}. If that is meant, catch it in the step."
    is_explained = trial.ending == "memory" and any(finding.bytes_per_second for finding in diagnosis.findings)
    is_cut_short = advice and diagnosis.verdict not in ALARMS and not is_explained
    return replace(
        diagnosis,
        verdict="inconclusive" if is_cut_short else diagnosis.verdict,
        advice=advice or diagnosis.advice,
        unseen=(*diagnosis.unseen, *notes),
    )
