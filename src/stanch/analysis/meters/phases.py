"""Find the stretch of a run in which the program does its work: after start-up, and before it winds down."""

from collections.abc import Sequence
from itertools import pairwise

from stanch.model import meters
from stanch.model.records import Sample

Samples = Sequence[Sample]

_FEWEST_POSITIONS = 4  # For a last phase to be taken to go on while the probe is silent.
_PILING_RISES = 8  # A pool's threads start at once, and a pile's one by one.
_ENDING_SHARE, _FALLEN_SHARE = 0.08, 0.95
_IMPORT_BURST = 5
_SUBSTANTIAL_SHARE = 0.25
_IDLE_CPU_SHARE = 0.002
_WARM_UP_SHARE = 0.04
_LONGEST_START_UP_SECONDS = 4.0  # Too short a phase to be judged as a leak by itself.


def working_phase(samples: Samples) -> Samples:
    phases = _phases(samples)
    return _without_warm_up(_last_substantial(phases)) if phases else []


def earlier_phase(samples: Samples) -> Samples:
    """Return the longest phase before the working one, if it is long enough to have been the program's real work."""
    phases = _phases(samples)
    last = _last_substantial(phases) if phases else []
    earlier = max((phase for phase in phases if phase[0].seconds < last[0].seconds), key=_seconds, default=[])
    is_long = earlier and _seconds(earlier) >= max(_seconds(last) / 2, _LONGEST_START_UP_SECONDS)
    return _without_warm_up(earlier) if is_long else []


def after_imports(samples: Samples) -> Samples:
    return _last_substantial(_between_imports(samples)) if samples else samples


def _phases(samples: Samples) -> list[Samples]:
    running = [sample for sample in until_exit(samples) if meters.CPU_SECONDS in sample.meters]
    if len(running) < 2:
        return []
    stretch = after_imports(_without_last_fall(running))
    phases = _loops(stretch)
    return phases if phases and max(map(_seconds, phases)) >= _SUBSTANTIAL_SHARE * _seconds(stretch) else [stretch]


def _without_warm_up(phase: Samples) -> Samples:
    start = phase[0].seconds + _WARM_UP_SHARE * _seconds(phase)
    return [sample for sample in phase if sample.seconds >= start]


def until_exit(samples: Samples) -> Samples:
    """Leave out the winding down. The main thread may also end early, and leave the work to others."""
    probed = [index for index, sample in enumerate(samples) if meters.POSITION in sample.meters]
    if not probed:
        return samples
    working = [index for index in probed if meters.EXITING not in samples[index].meters]
    joining = [index for index in probed if meters.JOINING in samples[index].meters]
    last = max(working, default=0)
    silent_until = next((index for index in probed if index > last), len(samples))
    # The probe may also be silent because the program holds the GIL.
    was_busy = _seconds(samples[last:silent_until]) >= _SUBSTANTIAL_SHARE * _seconds(samples)
    before = samples[: silent_until if was_busy else last + 1]
    if len(working) == len(probed):
        return before
    after = samples[joining[0] : joining[-1] + 1] if joining else before[-1:]
    has_ended_early = _seconds(_between_imports(before)[-1]) < _SUBSTANTIAL_SHARE * _seconds(after)
    return after if has_ended_early and not _were_threads_piling(before) else before


def _without_last_fall(samples: Samples) -> Samples:
    """A process frees its memory as it ends, which would pass for the lower envelope."""
    levels = [sample.meters.get(meters.RESIDENT_BYTES, 0) for sample in samples]
    last = levels[-1 - int(_ENDING_SHARE * len(levels)) :]
    return samples[: len(levels) - last[::-1].index(max(last))] if last[-1] < max(last) * _FALLEN_SHARE else samples


def _were_threads_piling(samples: Samples) -> bool:
    counts = [sample.meters.get(meters.THREADS, 0) for sample in samples]
    return sum(later > earlier for earlier, later in pairwise(counts)) >= _PILING_RISES


def _between_imports(samples: Samples) -> list[Samples]:
    counted = [(index, s.meters) for index, s in enumerate(samples) if meters.MODULES in s.meters]
    stretches, start = [], 0
    for (before, earlier), (after, later) in pairwise([(0, {meters.MODULES: 0.0}), *counted]):
        is_stanchs = any(meters.DISTURBED in sample.meters for sample in samples[before : after + 1])
        if later[meters.MODULES] - earlier[meters.MODULES] >= _IMPORT_BURST and not is_stanchs:
            stretches.append(samples[start : before + 1])
            start = after
    return [*stretches, samples[start:]]


def _loops(samples: Samples) -> list[Samples]:
    """Split where the main thread leaves some lines of the user's code for good."""
    positions = [(index, s.meters[meters.POSITION]) for index, s in enumerate(samples) if meters.POSITION in s.meters]
    last_seen = {position: index for index, position in positions}
    bounds: list[list[int]] = []
    for index, position in positions:
        if not bounds or index > bounds[-1][1]:
            bounds.append([index, index])
        bounds[-1][1] = max(bounds[-1][1], last_seen[position])
    if bounds and sum(index >= bounds[-1][0] for index, _ in positions) >= _FEWEST_POSITIONS:
        bounds[-1][1] = len(samples) - 1
    return [samples[first : last + 1] for first, last in bounds]


def _last_substantial(stretches: list[Samples]) -> Samples:
    busy = [
        stretch for stretch in stretches if _cpu_seconds(stretch) > _IDLE_CPU_SHARE * _seconds(stretch)
    ] or stretches
    longest = max(map(_seconds, busy))
    return [stretch for stretch in busy if _seconds(stretch) >= _SUBSTANTIAL_SHARE * longest][-1]


def _seconds(samples: Samples) -> float:
    return samples[-1].seconds - samples[0].seconds


def _cpu_seconds(samples: Samples) -> float:
    probe = [s.meters[meters.PROBE_CPU_SECONDS] for s in samples if meters.PROBE_CPU_SECONDS in s.meters] or [0.0]
    return samples[-1].meters[meters.CPU_SECONDS] - samples[0].meters[meters.CPU_SECONDS] - (probe[-1] - probe[0])
