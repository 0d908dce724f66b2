"""`stanch.check` and `stanch.assert_no_leak`."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from stanch.integrations.errors import LeakError
from stanch.integrations.in_place import check_in_place
from stanch.integrations.printable import PrintableDiagnosis
from stanch.model.diagnosis import ALARMS, Diagnosis, Progress
from stanch.model.records import Run
from stanch.model.sizes import parse_size
from stanch.recording.writer import Writer
from stanch.trials import plan, workload
from stanch.trials.lab import Lab
from stanch.trials.session import Caps

Inputs = Iterable[Any] | Callable[[], Iterable[Any]] | None


def check(
    step: Callable[[Any], Any],
    inputs: Inputs = None,
    *,
    max_seconds: float = Caps.trial_seconds,
    max_memory: str | int = Caps.growth_bytes,
    output: str | os.PathLike[str] | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Diagnosis:
    """Run `step(x)` in controlled trials: find whether it leaks, the holder, the trigger, and which remedies work.

    The inputs default to 0, 1, 2 and so on. `output` names a recording to keep.
    """
    return _run(plan.check, step, inputs, Caps(max_seconds, parse_size(max_memory)), output, progress)


def assert_no_leak(
    step: Callable[[Any], Any],
    inputs: Inputs = None,
    *,
    max_seconds: float = Caps.trial_seconds,
    max_memory: str | int = Caps.growth_bytes,
) -> Diagnosis:
    """Raise `LeakError`, an `AssertionError`, if `step(x)` leaks or if that cannot be ruled out."""
    __tracebackhide__ = True
    diagnosis = _run(plan.quick_check, step, inputs, Caps(max_seconds, parse_size(max_memory)), None, None)
    if diagnosis.verdict in (*ALARMS, "inconclusive"):
        raise LeakError(diagnosis)
    return diagnosis


def _run(
    investigate: Callable[[Lab], Diagnosis],
    step: Callable[[Any], Any],
    inputs: Inputs,
    caps: Caps,
    output: str | os.PathLike[str] | None,
    progress: Callable[[Progress], None] | None,
) -> Diagnosis:
    if not callable(step):
        raise TypeError(f"step must be a function of one input, not {type(step).__name__}")
    values = itertools.count() if inputs is None else inputs if isinstance(inputs, Iterable) else inputs()
    with tempfile.TemporaryDirectory(prefix="stanch-") as folder:
        spool = workload.Spool(values, Path(folder, "inputs"))
        writer = Writer(Path(output) if output else None, Run(workload.name_of(step), "stanch.check"))
        try:
            subject = workload.from_function(step, spool, Path(folder))
            return PrintableDiagnosis.of(investigate(Lab(subject, writer, caps, progress or (lambda _: None))))
        except workload.NotSendableError as error:
            reason = str(error)
        except plan.WorkloadError:
            reason = "it failed there"  # If it fails here too, the caller gets its own exception.
        finally:
            writer.close()
        writer.discard()
        return PrintableDiagnosis.of(check_in_place(step, values, spool.replay(), caps, output, reason))
