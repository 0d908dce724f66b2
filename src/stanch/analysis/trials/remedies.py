"""Which remedies cured the growth, and what is left when none did."""

import math

from stanch.analysis.meters.totals import Total
from stanch.analysis.trials.recorded import Trials
from stanch.model import meters
from stanch.model.diagnosis import Remedy
from stanch.model.records import Sample, Trial, Uncompared

_CURED_SHARE = 0.2
_FULL_TRIAL_SHARE = 0.03
_LOADS_OF_ROOM = 4
_MAPPED_FILES_BYTES = 150e6  # A budget also counts libraries' code, which the meters leave out. This much covers torch.
_UNCOMPARED: dict[Uncompared | None, str] = {
    None: "results not compared",
    "none": "results not compared: the step returns nothing",
    "unreadable": "results not fully compared: stanch cannot read their type",
    "varying": "results not compared: they vary without it too",
    "too few": "results not compared: too few steps ran after it acted",
}


def measure(trials: Trials) -> tuple[Remedy, ...]:
    yardstick, reference = trials.remedy_yardstick(), trials.find("reference")
    if yardstick is None or reference is None:
        return ()
    stranded = trials.stranded_per_step()
    remedies = []
    for index, trial in enumerate(trials.all):
        if trial.condition == "remedy" and trial.ending:
            samples = trials.samples(index)
            total, untreated = (Total.RESIDENT, stranded) if stranded and trial.is_for_free_heap else yardstick
            growth = trials.growth(total, samples)
            problem = _problem(trial, reference, growth)
            cured = problem is None and growth is not None and growth <= _CURED_SHARE * untreated
            caveat = _caveat(trial) if cured else None
            per_step = _bytes_per_step(total, samples)
            speed = _speed(samples, trials.samples("reference"))
            remedies.append(Remedy(trial.change, trial.summary, cured, per_step, speed, problem, caveat))
    return tuple(sorted(remedies, key=lambda remedy: (not remedy.cured, bool(remedy.caveat), -(remedy.speed or 0))))


def unchanged_bytes_per_step(trials: Trials) -> float | None:
    return _bytes_per_step(trials.total(), trials.samples("reference"))


def _bytes_per_step(total: Total, samples: list[Sample]) -> float | None:
    per_step = (Total.LIVE if total.is_count else total).per_step(samples, from_start=False)
    return per_step and max(0.0, per_step)


def containment(trials: Trials) -> str | None:
    """Suggest a budget with room for two fresh workers, and for the growth while the second loads."""
    samples = trials.samples("reference")
    fresh, finding = samples[0].meters.get(meters.RESIDENT_BYTES) if samples else None, trials.main.findings[0]
    if not fresh or finding.layer not in ("python", "native"):
        return None
    per_step = max(finding.bytes_per_step or 0.0, Total.RESIDENT.per_step(samples) or 0.0)
    pace = (samples[-1].meters[meters.STEPS] - samples[0].meters[meters.STEPS]) / (
        samples[-1].seconds - samples[0].seconds or 1.0
    )
    room = max(fresh, _LOADS_OF_ROOM * samples[0].seconds * per_step * pace)
    budget = math.ceil((2 * (fresh + _MAPPED_FILES_BYTES) + room) / 1e8) * 100
    return (
        f'No fix cured it. stanch.contain(factory, budget="{budget}MB") would outlive it: a fresh worker takes '
        f"{fresh / 1e6:,.0f} MB and {samples[0].seconds:.1f} s to load, "
        f"and would serve about {room / max(per_step, 1):,.0f} steps."
    )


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


def _caveat(trial: Trial) -> str | None:
    return _UNCOMPARED[trial.uncompared] if trial.results_changed is None else None


def _speed(treated: list[Sample], untreated: list[Sample]) -> float | None:
    def steps_per_second(samples: list[Sample]) -> float | None:
        later = samples[len(samples) // 4 :]
        seconds = (
            later[-1].meters.get(meters.STEP_SECONDS, 0) - later[0].meters.get(meters.STEP_SECONDS, 0) if later else 0
        )
        return (later[-1].meters[meters.STEPS] - later[0].meters[meters.STEPS]) / seconds if seconds > 0 else None

    fast, slow = steps_per_second(treated), steps_per_second(untreated)
    return fast / slow if fast and slow else None
