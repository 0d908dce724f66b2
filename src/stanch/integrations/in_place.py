"""Check a step that cannot be sent to another process, by watching it in this one."""

import asyncio
import inspect
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any

import psutil

from stanch.integrations.watching import Watch
from stanch.model.diagnosis import ALARMS, Diagnosis
from stanch.model.errors import StanchError
from stanch.trials.session import Caps

_LEAST_SECONDS = 4.0
_LOOK_SECONDS = 1.0
_PACING_SECONDS = 0.01
_MOST_BYTES_PER_SECOND = 50e6  # What leaks here stays in the caller's process.
_MOST_GROWTH_BYTES = 500e6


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
        closing(asyncio.new_event_loop()) as loop,
        ThreadPoolExecutor(1) as pool,
    ):
        process, start = psutil.Process(), time.monotonic()
        start_bytes, paced_at, look_at = process.memory_info().rss, start, start + _LEAST_SECONDS
        steps = 0
        for steps, value in enumerate(endless(), 1):  # noqa: B007
            result = step(value)
            if inspect.iscoroutine(result):  # In a thread, since this one may already be running a loop.
                pool.submit(loop.run_until_complete, result).result()
            watch.step()
            if (now := time.monotonic()) - paced_at < _PACING_SECONDS:
                continue
            grown, paced_at = process.memory_info().rss - start_bytes, now
            if grown > min(caps.growth_bytes, _MOST_GROWTH_BYTES) or now - start > caps.trial_seconds:
                break
            time.sleep(min(max(0.0, grown / _MOST_BYTES_PER_SECOND - (now - start)), _LOOK_SECONDS / 4))
            if now >= look_at:
                look_at = now + _LOOK_SECONDS
                if _is_settled(watch.diagnosis, now - start):
                    break
    if not steps:
        raise StanchError("there are no inputs")
    return replace(watch.diagnosis, unseen=(*watch.diagnosis.unseen, *notes))


def _is_settled(diagnosis: Diagnosis, seconds: float) -> bool:
    awaits_holder = diagnosis.verdict in ALARMS and not diagnosis.findings[0].holder and seconds < 2 * _LEAST_SECONDS
    return diagnosis.verdict != "inconclusive" and not awaits_holder
