"""Check a step that cannot be sent to another process, by watching it in this one."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any

import psutil

from stanch.integrations.watching import Watch
from stanch.model.awaiting import Awaiter
from stanch.model.diagnosis import ALARMS, Diagnosis
from stanch.model.errors import StanchError
from stanch.trials.session import Caps

_LEAST_SECONDS = 4.0
_LOOK_SECONDS = 1.0
_PACING_SECONDS = 0.01
_MOST_BYTES_PER_SECOND = 50e6  # What leaks here stays in the caller's process.
_MOST_GROWTH_BYTES = 500e6


class _EndlessError(Exception):
    """A step's stream has gone on past the caps."""


class _StreamGuard:
    """Keeps one step's stream within the caps, which are otherwise checked only between steps."""

    def __init__(self, process: psutil.Process, most_seconds: float, most_bytes: float) -> None:
        self._process, self._most_seconds, self._most_bytes = process, most_seconds, most_bytes
        self._started = self._checked_at = 0.0

    def check(self, _value: object) -> None:
        now = time.monotonic()
        if not self._started:  # The first value may be the whole result.
            self._started = self._checked_at = now
        elif now - self._checked_at >= _PACING_SECONDS:
            self._checked_at = now
            if now - self._started > self._most_seconds or self._process.memory_info().rss > self._most_bytes:
                raise _EndlessError


def check_in_place(
    step: Callable[[Any], Any],
    inputs: Iterable[Any],
    first_pass: Iterator[Any],
    caps: Caps,
    output: str | os.PathLike[str] | None,
    reason: str,
) -> Diagnosis:
    notes = [f"Trigger, proof and remedies: the step was watched in place, not in another process, since {reason}."]

    def endless() -> Iterator[Any]:
        yield from first_pass
        notes.append("New inputs: they ran out. A repeat can hide a leak.")
        while iter(inputs) is not inputs and any(True for _ in inputs):
            yield from inputs

    with (
        Watch(output=output, trace=True) as watch,
        ThreadPoolExecutor(1) as pool,
        # The loop runs in a thread, since this one may already be running another.
        closing(Awaiter(lambda run, work: pool.submit(run, work).result())) as awaiter,
    ):
        process, start = psutil.Process(), time.monotonic()
        start_bytes, paced_at, look_at = process.memory_info().rss, start, start + _LEAST_SECONDS
        steps, advice = 0, None
        most_bytes = start_bytes + min(caps.growth_bytes, _MOST_GROWTH_BYTES)
        for steps, value in enumerate(endless(), 1):
            try:
                awaiter.exhaust(step(value), _StreamGuard(process, caps.trial_seconds, most_bytes).check)
            except _EndlessError:
                advice = f"The stream of step {steps:,} had not ended within max_seconds and max_memory."
                break
            watch.step()
            if (now := time.monotonic()) - paced_at < _PACING_SECONDS:
                continue
            grown, paced_at = process.memory_info().rss - start_bytes, now
            if start_bytes + grown > most_bytes or now - start > caps.trial_seconds:
                break
            time.sleep(min(max(0.0, grown / _MOST_BYTES_PER_SECOND - (now - start)), _LOOK_SECONDS / 4))
            if now >= look_at:
                look_at = now + _LOOK_SECONDS
                if _is_settled(watch.diagnosis, now - start):
                    break
    if not steps:
        raise StanchError("there are no inputs")
    diagnosis = replace(watch.diagnosis, unseen=(*watch.diagnosis.unseen, *notes))
    is_cut_short = advice and diagnosis.verdict not in ALARMS
    return replace(diagnosis, verdict="inconclusive", advice=advice) if is_cut_short else diagnosis


def _is_settled(diagnosis: Diagnosis, seconds: float) -> bool:
    awaits_holder = diagnosis.verdict in ALARMS and not diagnosis.findings[0].holder and seconds < 2 * _LEAST_SECONDS
    return diagnosis.verdict != "inconclusive" and not awaits_holder
