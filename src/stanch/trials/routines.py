"""How each kind of trial is driven, and when it has shown enough."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from stanch.analysis.findings.case import Case, can_judge
from stanch.analysis.meters.curves import LEAST_THREADS
from stanch.analysis.meters.totals import Total
from stanch.analysis.trials.experiments import is_material
from stanch.analysis.trials.recorded import mostly_raised
from stanch.analysis.verdict import findings_of
from stanch.model import meters
from stanch.model.diagnosis import ALARMS
from stanch.model.records import Ending, Release
from stanch.trials.session import EndedError, Session

SNAPSHOTS = 3
_LOOK_SECONDS = 0.1
_FEWEST_STEPS = 20
_SLOW_STEPS_SECONDS = 6.0
# For a flat curve, by the seconds spent. It takes 1,200 steps for one small object in each to show.
_ENOUGH_STEPS = ((0.0, 1200), (_SLOW_STEPS_SECONDS, 80), (25.0, _FEWEST_STEPS))
_ALL_FAIL_STEPS = 20
_EXHAUSTED_STEPS = 10
_CHILD_SECONDS = 6.0
_FAINT_BYTES = 1e6
_TOOTH_SECONDS = 6.0

REFERENCE_SECONDS = 1.2
_LONGEST_REFERENCE_SECONDS = 3.5
_ALLOCATOR_STEPS = 200  # Another allocator, as a remedy, also takes some steps to level off.
_CLEAR_BYTES = 700_000  # Well above what the first steps of any workload leave in free lists.
_FEWEST_REFERENCE_STEPS = 12
_REPEAT_SECONDS = 1.5
_FEWEST_REPEATED_INPUTS = 3
_WANTED_REPEATED_INPUTS = 12
_MOST_REPEATED_INPUTS = 300
_MOST_REPEATS = 50
_THREADS_EXIT_LOOKS = 20


@dataclass(frozen=True)
class Patience:
    calm_seconds: float
    """Before a flat curve is believed."""
    growing_seconds: float
    """Before a rising one is."""
    most_seconds: float
    least_bytes: float = 0.0
    """The least growth that is an answer."""


def until_settled(session: Session, patience: Patience, on_look: Callable[[Session], None]) -> Ending:
    look_at = 0.0
    while True:
        session.advance()
        if session.progress["failures"] == session.steps >= _ALL_FAIL_STEPS:
            raise EndedError("failed", "every step")
        if _is_breaking_down(session) and session.has_piled_up:
            return "exhausted"  # What follows would pass for a plateau.
        if session.is_near_cap:
            return "memory"
        if session.seconds >= patience.most_seconds:
            return "exhausted" if _is_breaking_down(session) else "time"
        if session.seconds >= look_at:
            on_look(session)
            # A run of failures is followed until it ends, or is most of the trial.
            is_open = _is_breaking_down(session) and not mostly_raised(session.progress["failures"], session.steps)
            if not is_open and _is_settled(session, patience):
                return "enough"
            look_at = session.seconds * 1.05 + _LOOK_SECONDS


def _is_breaking_down(session: Session) -> bool:
    return bool(session.progress["failures_in_a_row"] >= _EXHAUSTED_STEPS)


def _is_settled(session: Session, patience: Patience) -> bool:
    investigator, seconds = session.watcher.investigator, session.seconds
    has_steps = any(seconds >= least_seconds and session.steps >= steps for least_seconds, steps in _ENOUGH_STEPS)
    if seconds < min(patience.calm_seconds, patience.growing_seconds) or investigator.windows.is_open:
        return False
    if session.supervisor.has_children() and seconds < _CHILD_SECONDS:
        return False
    history = session.history()
    if not can_judge(history):
        return False
    case = Case(history)
    shapes = {curve.shape for curve in case.curves.all}
    if "rising" not in shapes:
        needs_teeth = (
            0 < investigator.snapshots.count < SNAPSHOTS and seconds < _TOOTH_SECONDS and case.curves.native.noise > 0
        )
        return has_steps and seconds >= patience.calm_seconds and "slowing" not in shapes and not needs_teeth
    if seconds < patience.growing_seconds or session.steps < _FEWEST_STEPS:
        return False
    if investigator.snapshots.wants_more and seconds < 2 * _SLOW_STEPS_SECONDS:
        return False
    if investigator.snapshots.count == SNAPSHOTS and case.live_gain_bytes < _FAINT_BYTES:
        investigator.snapshots.take(history.samples[-1])  # The first ones may be too close together to show it.
    session.supervisor.evidence.wait()
    # A rise that is too faint to count on its own, and that no holder explains, has to go on until it is not.
    case = Case(session.history())
    # Free heap that keeps growing is often the wake of such a leak.
    is_only_free_heap = has_steps and not case.live_rate
    findings = [
        f
        for f in findings_of(case)
        if f.kind in ALARMS or (f.bytes_per_second and (f.kind != "allocator" or is_only_free_heap))
    ]
    return any(is_material(finding, session.steps, patience.least_bytes) for finding in findings)


def until_level(session: Session, most_seconds: float, on_look: Callable[[Session], None]) -> Ending:
    look_at = _LOOK_SECONDS
    while session.seconds < most_seconds:
        session.advance()
        if session.is_near_cap:
            return "memory"
        if session.seconds >= look_at:
            on_look(session)
            look_at = session.seconds * 1.05 + _LOOK_SECONDS
            if can_judge(history := session.history()) and session.seconds >= _REPEAT_SECONDS:
                shapes = {curve.shape for curve in Case(history).curves.all}
                if "saturated" in shapes and shapes <= {"saturated", "flat", "unknown"}:
                    return "exhausted" if _is_breaking_down(session) else "enough"
    return "exhausted" if _is_breaking_down(session) else "time"


def for_a_while(session: Session, total: Total, most_steps: int, fewest_steps: int) -> Ending:
    """Run the unchanged workload for long enough to compare others with."""
    fewest_steps = max(fewest_steps, _FEWEST_REFERENCE_STEPS)
    while not session.is_near_cap:
        session.advance()
        if session.steps >= fewest_steps and (session.steps >= most_steps or session.seconds >= REFERENCE_SECONDS):
            gain = total.gain(session.history().samples) or 0.0
            is_clear = gain >= (LEAST_THREADS if total.is_count else _CLEAR_BYTES)
            is_clear &= total is not Total.RESIDENT or session.steps >= _ALLOCATOR_STEPS
            if is_clear or session.seconds >= _LONGEST_REFERENCE_SECONDS:
                return "enough"
    return "memory"


def for_steps(session: Session, steps: int, most_seconds: float) -> Ending:
    while session.steps < steps:
        session.advance(steps - session.steps)
        if session.is_near_cap:
            return "memory"
        if session.seconds >= most_seconds:
            return "time"
    return "enough"


def repeat_each_input(session: Session, total: Total, per_step: float) -> Ending:
    """Run each input once, and then in two rounds of repeats. Only the second is free of first-time effects."""
    repeats = min(math.ceil(total.readable / per_step), _MOST_REPEATS)
    for index in range(_MOST_REPEATED_INPUTS):
        session.progress = session.order("hold_next_input", session.feed())
        extra = {meters.INPUT: index, meters.RAISED: session.progress["raised"]}
        session.sample(extra)
        for _ in range(2):
            session.progress = session.order("advance", repeats, math.inf, False)
            session.sample(extra)
        if session.is_near_cap:
            return "memory"
        seconds = _REPEAT_SECONDS * (1 if index >= _WANTED_REPEATED_INPUTS else 3)
        if index + 1 >= _FEWEST_REPEATED_INPUTS and session.seconds >= seconds:
            break
    return "enough"


def release(session: Session, container: str | None, releases: list[Release]) -> None:
    """Collect, empty the suspect, and drop the state piece by piece. Add to `releases` what each gives back."""
    before = session.read_meters()

    def measure(action: Literal["collect", "empty", "drop"], expression: str) -> None:
        nonlocal before
        after = session.read_meters()
        for _ in range(_THREADS_EXIT_LOOKS if after.get(meters.THREADS, 0) > LEAST_THREADS else 0):
            time.sleep(_LOOK_SECONDS)  # Threads exit some time after their owner is gone.
            earlier, after = after, session.read_meters()
            if earlier[meters.THREADS] <= after[meters.THREADS]:
                break
        releases.append(
            Release(action, expression, {name: before[name] - after[name] for name in before.keys() & after.keys()})
        )
        before = after

    session.order("collect")
    measure("collect", "")
    if container and (method := session.order("clear", container)["method"]):
        measure("empty", f"{container}.{method}()")
    entries = session.order("tear_down")["entries"]
    before = session.read_meters()
    for entry in entries:
        session.order("drop", entry)
        measure("drop", entry)
