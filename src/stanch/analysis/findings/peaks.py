"""How high memory went, and whether one large rise is the answer."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import median

from stanch.analysis.findings import sites, table
from stanch.analysis.meters.phases import after_imports, until_exit
from stanch.model import meters
from stanch.model.diagnosis import Finding, Peak, PeakHolder
from stanch.model.records import History, PeakLook, Run, Sample

_LEAST_RISE_BYTES = 64e6  # Two of the least steps between looks at a peak, so that one has seen the rise.
_FAR_SHARE = 0.25  # Of the peak for its rise, and of the run for start-up and for one step.
_FOOT_SHARE = 0.1  # A rise begins and ends where it is within this share of its height from the level around it.
_RECURRING = 3  # So many rises to half the height are the program's usual work.
_GOING_ON_SECONDS = 2.0  # Winding down takes less.
_LONGEST_STEP_SECONDS = 10.0  # A loop that grows for longer is judged as any other.
_ASKED_TO_END = (-1, -2, -15)  # SIGHUP, SIGINT and SIGTERM.
_LEAST_HOLDER_SHARE = 0.02


@dataclass(frozen=True)
class Excursion:
    start_seconds: float
    end_seconds: float
    top: Sample
    rise_bytes: float
    is_fatal: bool


def whole_bytes(sample: Sample) -> float:
    """As the kernel and `top` count it: with mapped files."""
    return sum(sample.meters.get(name, 0) for name in (meters.RESIDENT_BYTES, meters.FILE_BYTES, meters.SHARED_BYTES))


def highest(histories: list[History]) -> Peak | None:
    return max(filter(None, map(_highest, histories)), key=lambda peak: peak.bytes, default=None)


def _highest(history: History) -> Peak | None:
    """The kernel's record has what passed between two samples, and also what passed before the first."""
    before = history.samples[0].meters.get(meters.PEAK_BYTES, 0)

    def height(sample: Sample) -> float:
        recorded = sample.meters.get(meters.PEAK_BYTES, 0)
        return max(whole_bytes(sample), recorded if recorded > before else 0)

    top = max(history.samples, key=height)
    if not height(top):
        return None
    look = _look_at(history, height(top) - top.meters.get(meters.FILE_BYTES, 0))
    process, site = history.process, sites.telling(look.frames, is_whole=True) if look else ()
    return Peak(int(height(top)), top.seconds, process.name, process.pid, site, _holders(look))


def _look_at(history: History, resident_bytes: float) -> PeakLook | None:
    near = [p for p in history.peak_looks if p.is_memory_error or p.resident_bytes >= (1 - _FAR_SHARE) * resident_bytes]
    return max(near, key=lambda look: (look.is_memory_error, look.seconds), default=None)


def _holders(look: PeakLook | None) -> tuple[PeakHolder, ...]:
    least = _LEAST_HOLDER_SHARE * look.resident_bytes if look else 0
    return tuple(PeakHolder(name, size) for name, size in (look.variables if look else {}).items() if size >= least)


def excursion(history: History, run: Run) -> Excursion | None:
    """Return the one large rise in which a process died, or from which it came down and went on."""
    samples = [sample for sample in history.samples if meters.RESIDENT_BYTES in sample.meters]
    if len(samples) < 2 or run.trials:
        return None
    top = max(samples, key=_level)
    if _has_died(history, run) and (found := _fatal(history, samples, top)):
        return found
    working = after_imports(until_exit(samples))
    later = [sample for sample in working if sample.seconds > top.seconds]
    if not later or top.seconds - working[0].seconds < _FAR_SHARE * (working[-1].seconds - working[0].seconds):
        return None
    base = min(map(_level, later))
    rise = _level(top) - base
    low = [sample for sample in later if _level(sample) <= base + _FAR_SHARE * rise]
    rises = sum(is_high for is_high, _ in groupby(_level(sample) > base + rise / 2 for sample in working))
    has_gone_on = low[-1].seconds - low[0].seconds >= _GOING_ON_SECONDS
    garbage = [sum(n.total_bytes for n in snapshot.nodes if n.root == "garbage") for snapshot in history.snapshots]
    if (
        not _is_far(top, rise)
        or not has_gone_on
        or rises >= _RECURRING
        or max(garbage, default=0) >= _FOOT_SHARE * rise
    ):
        return None
    return Excursion(_foot(samples, top, base), low[0].seconds, top, rise, is_fatal=False)


def _has_died(history: History, run: Run) -> bool:
    """A run without an exit status was killed together with stanch, or is in the middle of the step."""
    status = run.exit_status if history.process.is_root else history.process.exit_status
    is_unfinished = status is None and history.process.is_root and run.command.startswith("stanch run")
    has_failed = any(look.is_memory_error for look in history.peak_looks)
    return has_failed or is_unfinished or (status is not None and status < 0 and status not in _ASKED_TO_END)


def _fatal(history: History, samples: list[Sample], top: Sample) -> Excursion | None:
    base, end = median(map(_level, samples)), samples[-1].seconds
    lifetime = end - samples[0].seconds
    if lifetime < _GOING_ON_SECONDS:  # Too short to have had a usual level.
        base, lifetime = _level(samples[0]), float("inf")
    start = _foot(samples, top, base)
    if end - start <= min(_FAR_SHARE * lifetime, _LONGEST_STEP_SECONDS) and _is_far(top, _level(top) - base):
        return Excursion(start, float("inf"), top, _level(top) - base, is_fatal=True)
    if (entry := _entry_of_last_step(samples)) and _is_far(top, _level(top) - _level(entry)):
        return Excursion(entry.seconds, float("inf"), top, _level(top) - _level(entry), is_fatal=True)
    # A request that is refused raises no meter.
    if any(look.is_memory_error for look in history.peak_looks):
        return Excursion(float("inf"), float("inf"), top, 0.0, is_fatal=True)
    return None


def _entry_of_last_step(samples: list[Sample]) -> Sample | None:
    """However long it took, it is one step if the main thread left a loop, and came to no place twice after that."""
    placed = [sample for sample in samples if meters.PLACE in sample.meters]
    stays = [(position, list(stay)) for position, stay in groupby(placed, lambda s: s.meters[meters.PLACE])]
    visits = Counter(position for position, _ in stays)
    entry = next((stay[-1] for position, stay in reversed(stays) if visits[position] > 1), None)
    later = [sample.meters for sample in placed if entry and sample.seconds > entry.seconds]
    # It may also be waiting, for other threads or in a library's own loop.
    has_moved = len({values[meters.PLACE] for values in later}) > 1
    is_alone = not any(values.get(meters.BUSY_THREADS) for values in later)
    is_late = entry and entry.seconds - after_imports(samples)[0].seconds >= _GOING_ON_SECONDS
    return entry if has_moved and is_alone and is_late else None


def without(history: History, rise: Excursion) -> History:
    def is_outside(seconds: float) -> bool:
        return not rise.start_seconds < seconds < rise.end_seconds

    samples = tuple(sample for sample in history.samples if is_outside(sample.seconds))
    return replace(history, samples=samples, snapshots=tuple(s for s in history.snapshots if is_outside(s.seconds)))


def finding(history: History, rise: Excursion) -> Finding:
    row = table.row_for(table.Facts("in use", "cut off" if rise.is_fatal else "given back"))
    look = _look_at(history, _level(rise.top))
    largest = next(iter(_holders(look)), None)
    has_failed = look and look.is_memory_error
    return Finding(
        row.kind,
        "python",
        None,
        holder=largest.holder if largest else None,
        site=sites.telling(look.frames) if look else (),
        site_evidence="running" if look else None,
        bytes_gained=rise.rise_bytes,
        level_bytes=whole_bytes(rise.top),
        process=history.process.name,
        pids=(history.process.pid,),
        notes=(
            "It ended with a MemoryError."
            if has_failed
            else "The recording ends in this step."
            if rise.is_fatal
            else "It gave this back, and went on.",
        ),
        rule=row.words,
    )


def _foot(samples: list[Sample], top: Sample, base: float) -> float:
    line = base + _FOOT_SHARE * (_level(top) - base)
    return max(
        (s.seconds for s in samples if s.seconds < top.seconds and _level(s) <= line), default=samples[0].seconds
    )


def _is_far(top: Sample, rise_bytes: float) -> bool:
    return rise_bytes >= max(_LEAST_RISE_BYTES, _FAR_SHARE * _level(top))


def _level(sample: Sample) -> float:
    return sample.meters[meters.RESIDENT_BYTES]
