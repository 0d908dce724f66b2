"""Diagnose a recording of trials: the verdict from one, and trigger, proof and remedies from comparing them."""

import math
from dataclasses import replace

from stanch.analysis import triggers, verdict
from stanch.analysis.case import Case, can_judge
from stanch.analysis.gauge import Gauge
from stanch.analysis.holders import NATIVE_CODE
from stanch.model import meters
from stanch.model.diagnosis import ALARMS, Diagnosis, Finding, Remedy
from stanch.model.records import Condition, Recording, Sample, Trial

_CURED_SHARE = 0.2
_OWNER_SHARE = 0.5
_RESIDENT_DOMINATES = 3
_LEAST_RESIDENT_BYTES = 6e6
_LEAST_SWING_BYTES = 500_000
_LOADS_OF_ROOM = 4
_MAPPED_FILES_BYTES = 150e6  # A budget also counts libraries' code, which the meters leave out. This much covers torch.
_UNMETERED_SHARE = 0.1
_FULL_TRIAL_SHARE = 0.03
_LEAST_SIDE_BYTES: dict[Condition, float] = {"new-threads": 1e6, "reloads": 4e6}
_SIDE_CONDITIONS: dict[Condition, str] = {
    "new-threads": "it is flat in one thread, and grows when each step has a new one",
    "reloads": "it is flat with one setup(), and grows when that is repeated",
}


def diagnose(recording: Recording) -> Diagnosis:
    """Diagnose any recording, with trials or without."""
    if not recording.run.trials:
        return verdict.diagnose(recording)
    trials = _Trials(recording)
    diagnosis = trials.main
    if untried := recording.run.untried:
        note = f"Left out to save time: {'; '.join(untried)}. A higher --max-seconds leaves time for more."
        diagnosis = replace(diagnosis, unseen=(*diagnosis.unseen, note))
    for condition, detail in _SIDE_CONDITIONS.items():
        side = trials.judge(condition) if trials.find(condition) else None
        if side and side.verdict in ALARMS and is_material(condition, side.findings[0], side.steps or 0):
            return replace(side, trigger=condition, trigger_detail=detail)  # type: ignore[arg-type]
        if side and side.verdict == "inconclusive":
            diagnosis = replace(diagnosis, unseen=(*diagnosis.unseen, f"{condition}: too few steps ran to judge it."))
    if not diagnosis.findings:
        return diagnosis
    diagnosis = trials.with_plateau(diagnosis)
    first = trials.with_proof(diagnosis.findings[0])
    if first.kind == "leak" and len(diagnosis.findings) == 1 and (stranded := trials.stranded_per_step()):
        note = f"In some trials each step also stranded {stranded / 1e3:,.0f} kB of free heap. The malloc fixes are for that."
        first = replace(first, notes=(*first.notes, note))
    diagnosis = replace(diagnosis, findings=(first, *diagnosis.findings[1:]), remedies=trials.remedies())
    if diagnosis.verdict == "leak" and diagnosis.remedies and not diagnosis.remedies[0].cured:
        diagnosis = replace(diagnosis, advice=diagnosis.advice or trials.containment())
    if yardstick := trials.trigger_yardstick():
        others = trials.samples("repeats"), trials.samples("old-shapes")
        trigger, detail = triggers.find(*yardstick, *others, recording.run.trials[0].distinct_shapes)
        diagnosis = replace(diagnosis, trigger=trigger, trigger_detail=detail)
    return diagnosis


def is_material(condition: Condition, finding: Finding, steps: int) -> bool:
    """Under a condition that the user did not ask about, a library's threads and caches warm up for longer."""
    is_count = finding.layer in ("threads", "descriptors")
    return is_count or (finding.bytes_per_step or 0.0) * steps >= _LEAST_SIDE_BYTES.get(condition, 0.0)


def trigger_yardstick(recording: Recording) -> tuple[Gauge, float] | None:
    return _Trials(recording).trigger_yardstick()


def can_measure_remedies(recording: Recording) -> bool:
    return _Trials(recording).remedy_yardstick() is not None


def strands_free_heap(recording: Recording) -> bool:
    return _Trials(recording).stranded_per_step() is not None


def reference_seconds(recording: Recording) -> float:
    samples = _Trials(recording).samples("reference")
    return samples[-1].seconds - samples[0].seconds if samples else 0.0


def is_of_first_process(recording: Recording, finding: Finding) -> bool:
    return any(history.process.is_root and history.process.pid in finding.pids for history in recording.histories)


def is_seen_in_heap(recording: Recording) -> bool:
    return _Trials(recording).main.findings[0].holder not in (None, NATIVE_CODE)


def emptying_call(recording: Recording) -> str | None:
    return next((release.expression for release in recording.run.trials[0].releases if release.action == "empty"), None)


class _Trials:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._trials = recording.run.trials
        self.main = _with_caveats(self.judge("baseline"), self._trials[0])

    def find(self, condition: Condition) -> Trial | None:
        return next((trial for trial in self._trials if trial.condition == condition), None)

    def samples(self, which: Condition | int) -> list[Sample]:
        indexes = [i for i, trial in enumerate(self._trials) if which in (i, trial.condition)][:1]
        roots = [h for h in self._recording.histories if h.process.is_root and h.process.trial in indexes]
        return [sample for history in roots for sample in history.samples if meters.STEPS in sample.meters]

    def judge(self, condition: Condition) -> Diagnosis:
        index = [trial.condition for trial in self._trials].index(condition)
        histories = tuple(history for history in self._recording.histories if history.process.trial == index)
        diagnosis = verdict.diagnose(Recording(self._recording.run, histories))
        fresh_steps = self._trials[index].inputs_ran_out_at
        if fresh_steps and diagnosis.verdict not in ALARMS:  # A plateau that came with the end of the inputs is none.
            end = max((s.seconds for s in self.samples(index) if s.meters[meters.STEPS] <= fresh_steps), default=0.0)
            fresh = tuple(replace(h, samples=tuple(s for s in h.samples if s.seconds <= end)) for h in histories)
            while_fresh = verdict.diagnose(Recording(self._recording.run, fresh))
            return while_fresh if while_fresh.verdict in ALARMS else diagnosis
        return diagnosis

    def with_plateau(self, diagnosis: Diagnosis) -> Diagnosis:
        """The long trial has no snapshots: it gives the shape, and the baseline says whose it is."""
        if not (trial := self.find("long")):
            return diagnosis
        long, samples = self.judge("long"), self.samples("long")
        if long.verdict in ALARMS:
            return replace(diagnosis, steps=long.steps, seconds=long.seconds, curve_bytes=long.curve_bytes)
        if trial.inputs_ran_out_at or trial.ending not in ("enough", "time"):
            return diagnosis
        if long.verdict == "inconclusive":
            return replace(diagnosis, verdict=long.verdict, advice=long.advice, steps=long.steps, seconds=long.seconds)
        level = self._gauge().gain(samples)
        first = replace(diagnosis.findings[0], kind="bounded", level_bytes=level, bytes_gained=level)
        first = replace(first, bytes_per_second=None, bytes_per_second_interval=None)
        return replace(long, verdict="bounded", findings=(first,), unseen=diagnosis.unseen, versions=diagnosis.versions)

    def _gauge(self) -> Gauge:
        finding = self.main.findings[0]
        if finding.layer in ("threads", "descriptors"):
            return Gauge(finding.layer)
        reference = self.samples("reference") or self.samples("baseline")
        if finding.layer == "device":
            is_live = finding.kind != "allocator" and (Gauge.DEVICE.gain(reference) or 0) > 0
            return Gauge.DEVICE if is_live else Gauge.DEVICE_RESERVED
        is_unmetered = (Gauge.LIVE.per_step(reference) or 0.0) < _UNMETERED_SHARE * (finding.bytes_per_step or 0.0)
        is_resident = (finding.kind == "allocator" or is_unmetered) and finding.kind != "garbage"
        return Gauge.RESIDENT if is_resident and _is_mostly_resident(reference) else Gauge.LIVE

    def stranded_per_step(self) -> float | None:
        """Whether a leak strands free heap hangs on the heap's layout, so it may show in only some trials."""
        untreated = [self.samples(condition) for condition in ("baseline", "reference", "repeats")]
        rates = [Gauge.RESIDENT.per_step(s) for s in untreated if _is_mostly_resident(s) and _is_free_heap(s)]
        return max(filter(None, rates), default=None)

    def _growth(self, gauge: Gauge, samples: list[Sample]) -> float | None:
        kind = self.main.findings[0].kind
        return gauge.swing(samples) if kind == "garbage" else gauge.per_step(samples, from_start=kind not in ALARMS)

    def trigger_yardstick(self) -> tuple[Gauge, float] | None:
        gauge = self._gauge()
        growth = self._growth(gauge, self.samples("reference"))
        return (gauge, growth) if growth and growth > 0 else None

    def remedy_yardstick(self) -> tuple[Gauge, float] | None:
        gauge = self._gauge()
        growth = self._growth(gauge, self.samples("reference")) or 0.0
        least = _LEAST_SWING_BYTES if self.main.findings[0].kind == "garbage" else 0.0
        return (gauge, growth) if growth > least else None

    def remedies(self) -> tuple[Remedy, ...]:
        yardstick, reference = self.remedy_yardstick(), self.find("reference")
        if yardstick is None or reference is None:
            return ()
        stranded = self.stranded_per_step()
        remedies = []
        for index, trial in enumerate(self._trials):
            if trial.condition == "remedy" and trial.ending:
                samples = self.samples(index)
                gauge, untreated = (Gauge.RESIDENT, stranded) if stranded and trial.is_for_free_heap else yardstick
                growth = self._growth(gauge, samples)
                problem = _problem(trial, reference, growth)
                cured = problem is None and growth is not None and growth <= _CURED_SHARE * untreated
                per_step = (Gauge.LIVE if gauge.is_count else gauge).per_step(samples, from_start=False)
                speed = _speed(samples, self.samples("reference"))
                remedies.append(
                    Remedy(trial.change, trial.summary, cured, per_step and max(0.0, per_step), speed, problem)
                )
        return tuple(sorted(remedies, key=lambda remedy: (not remedy.cured, -(remedy.speed or 0))))

    def containment(self) -> str | None:
        """Suggest a budget with room for two fresh workers, and for the growth while the second loads."""
        samples = self.samples("reference")
        fresh, finding = samples[0].meters.get(meters.RESIDENT_BYTES) if samples else None, self.main.findings[0]
        if not fresh or finding.layer not in ("python", "native"):
            return None
        per_step = max(finding.bytes_per_step or 0.0, Gauge.RESIDENT.per_step(samples) or 0.0)
        pace = (samples[-1].meters[meters.STEPS] - samples[0].meters[meters.STEPS]) / (
            samples[-1].seconds - samples[0].seconds or 1.0
        )
        room = max(fresh, _LOADS_OF_ROOM * samples[0].seconds * per_step * pace)
        budget = math.ceil((2 * (fresh + _MAPPED_FILES_BYTES) + room) / 1e8) * 100
        return (
            f'No fix cured it. stanch.contain(factory, budget="{budget}MB") would outlive it: a fresh worker takes '
            f"{fresh / 1e6:,.0f} MB and {samples[0].seconds:.1f} s to load, and would serve about {room / max(per_step, 1):,.0f} steps."
        )

    def with_proof(self, finding: Finding) -> Finding:
        gauge = self._gauge()
        gain = self._own_gain(gauge)
        if gain <= 0 or gauge is Gauge.RESIDENT:
            return finding
        releases = self._trials[0].releases
        holder = finding.holder or NATIVE_CODE
        for release in releases:
            is_collection = release.action == "collect"
            if (is_collection and finding.kind == "garbage" and finding.bytes_per_second) or release.action == "empty":
                return replace(finding, released_share=_clamp((gauge.read(release.freed) or 0.0) / gain))
        shares = self._entry_shares(gauge, gain)
        if holder == NATIVE_CODE and shares and max(shares.values()) >= _OWNER_SHARE:
            owner = max(shares, key=shares.__getitem__)
            return replace(finding, holder=owner, released_share=shares[owner])
        return replace(
            finding, released_share=next((s for entry, s in shares.items() if holder.startswith(entry)), None)
        )

    def _own_gain(self, gauge: Gauge) -> float:
        """Return the baseline's growth, without what tracing it left behind."""
        history = next(h for h in self._recording.histories if h.process.trial == 0 and h.process.is_root)
        samples = self.samples("baseline")
        gain = gauge.gain(samples) or 0.0
        rate = self.trigger_yardstick()
        is_traced = any(meters.DISTURBED in sample.meters for sample in samples)
        if is_traced and rate and self.main.verdict in ALARMS and can_judge(history) and not gauge.is_count:
            return min(gain, max(rate[1] * self._trials[0].steps, Case(history).live_gain_bytes))
        return gain

    def _entry_shares(self, gauge: Gauge, gain: float) -> dict[str, float]:
        """Dropping part of the state also frees what it was set up with. A trial that grew less shows how much that is."""
        controls = [
            (gauge.gain(self.samples(i)) or 0.0, i)
            for i, t in enumerate(self._trials)
            if i and t.releases and t.condition != "long"
        ]
        control_gain, index = min(controls, default=(gain, 0))
        if control_gain > 0.7 * gain:
            return {}
        control = {release.expression: gauge.read(release.freed) or 0.0 for release in self._trials[index].releases}
        return {
            release.expression: _clamp(
                ((gauge.read(release.freed) or 0.0) - control[release.expression]) / (gain - control_gain)
            )
            for release in self._trials[0].releases
            if release.expression in control and release.action == "drop"
        }


def _is_mostly_resident(samples: list[Sample]) -> bool:
    live, resident = (gauge.gain(samples) or 0.0 for gauge in (Gauge.LIVE, Gauge.RESIDENT))
    return resident >= max(_LEAST_RESIDENT_BYTES, _RESIDENT_DOMINATES * live)


def _is_free_heap(samples: list[Sample]) -> bool:
    first, last = (sample.meters.get(meters.MALLOC_FREE_BYTES, 0.0) for sample in (samples[0], samples[-1]))
    return last - first >= (Gauge.RESIDENT.gain(samples) or 0.0) / 2


def _clamp(share: float) -> float:
    return min(max(share, 0.0), 1.0)


def _problem(trial: Trial, reference: Trial, growth: float | None) -> str | None:
    if trial.ending in ("hung", "crashed"):
        return f"the trial {trial.ending}"
    if (
        trial.ending == "failed"
        or trial.failures / max(trial.steps, 1) > 1.5 * reference.failures / reference.steps + 1e-9
    ):
        return "the step raises"
    if trial.results_changed:
        return "the step's results change"
    return (
        "too few steps ran to measure it"
        if growth is None or trial.steps < _FULL_TRIAL_SHARE * reference.steps
        else None
    )


def _speed(treated: list[Sample], untreated: list[Sample]) -> float | None:
    def steps_per_second(samples: list[Sample]) -> float | None:
        later = samples[len(samples) // 4 :]
        seconds = (
            later[-1].meters.get(meters.STEP_SECONDS, 0) - later[0].meters.get(meters.STEP_SECONDS, 0) if later else 0
        )
        return (later[-1].meters[meters.STEPS] - later[0].meters[meters.STEPS]) / seconds if seconds > 0 else None

    fast, slow = steps_per_second(treated), steps_per_second(untreated)
    return fast / slow if fast and slow else None


def _with_caveats(diagnosis: Diagnosis, trial: Trial) -> Diagnosis:
    notes = []
    if trial.inputs_ran_out_at:
        notes.append(
            f"New inputs after the first {trial.inputs_ran_out_at:,}: they ran out, and were repeated. A repeat can hide a leak."
        )
    elif trial.distinct_inputs == 1 and trial.steps > 1:
        notes.append("New inputs: the first ones are all the same. A repeat can hide a leak.")
    if trial.failures:
        notes.append(f"The ends of {trial.failures:,} of {trial.steps:,} steps, which raised an exception.")
    where = f" at {trial.stuck_at.file}:{trial.stuck_at.line} {trial.stuck_at.function}" if trial.stuck_at else ""
    advice = {
        "hung": f"Step {trial.steps + 1:,} hung{where}, and the trial was ended. If it is only slow, raise --max-seconds.",
        "crashed": f"The process ended with status {trial.exit_status} in step {trial.steps + 1:,}.",
        "failed": f"The inputs raised {trial.error} after {trial.steps:,} steps.",
        "memory": f"The trial reached its memory cap after {trial.steps:,} steps. --max-memory raises it.",
    }.get(trial.ending or "")
    is_cut_short = (
        advice and diagnosis.verdict not in ALARMS and (trial.ending != "memory" or diagnosis.verdict == "steady")
    )
    return replace(
        diagnosis,
        verdict="inconclusive" if is_cut_short else diagnosis.verdict,
        advice=advice or diagnosis.advice,
        unseen=(*diagnosis.unseen, *notes),
    )
