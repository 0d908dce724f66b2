"""Run one trial from start to end, and record how it went."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from stanch.analysis.trials import experiments
from stanch.analysis.trials.recorded import Trials
from stanch.model.diagnosis import Diagnosis, Progress
from stanch.model.records import Condition, Ending, Release, Trial
from stanch.recording.writer import Writer
from stanch.supervisor.evidence.investigator import Depth
from stanch.trials import routines
from stanch.trials.session import Caps, EndedError, Session
from stanch.trials.workload import Workload

_TRIALS_WORTH_OF_TIME = 4
_LEAST_SECONDS = 60.0
_TITLES: dict[Condition, str] = {
    "baseline": "the workload",
    "long": "looking for a plateau",
    "reference": "the workload, unwatched",
    "repeats": "repeating each input",
    "old-shapes": "new values in old shapes",
    "new-threads": "a new thread per step",
    "reloads": "setup() before each step",
}


class Lab:
    def __init__(self, workload: Workload, writer: Writer, caps: Caps, tell: Callable[[Progress], None]) -> None:
        self.workload, self.writer, self.caps, self.tell = workload, writer, caps, tell
        self.facts: dict[str, Any] = {}
        """What the runner has said of the workload."""
        self.results: dict[int, bytes] = {}
        """The log of results of each trial that remedies are compared by, under its index."""
        self.output = ""
        self._started = time.monotonic()

    @cached_property
    def trials(self) -> Trials:
        """Those that have run so far."""
        return Trials(self.writer.recording())

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return experiments.compare(self.trials)

    def run(
        self,
        trial: Trial,
        drive: Callable[[Session, str], Ending],
        depth: Depth,
        settings: Mapping[str, str] | None = None,
        code: str = "",
        suspect: Callable[[Session], str | None] | None = None,
    ) -> Trial:
        """With `suspect`, which names a container or none, the trial ends by releasing things."""
        title = trial.summary or _TITLES[trial.condition]
        self.tell(Progress(title, 0))
        index = len(self.writer.run.trials)
        self._record(index, trial)
        session = Session(self.workload, self.writer, index, depth, self.caps, settings or {})
        releases: list[Release] = []
        folder = tempfile.TemporaryDirectory(prefix="stanch-")
        log = Path(folder.name, "results")
        try:
            self._set_up(session, trial.condition, code)
            if trial.condition in ("reference", "remedy"):
                session.order("log_results", str(log))
            trial = replace(trial, ending=drive(session, title))
            session.watcher.investigator.windows.close()
            session.supervisor.stop_children()
            session.supervisor.evidence.wait()
            with contextlib.suppress(EndedError):  # The steps have been measured, whatever happens now.
                if suspect:
                    routines.release(session, suspect(session), releases)
                else:
                    session.order("tear_down")
        except EndedError as ended:
            where = next((frame for frame in session.stuck_at if frame.owner == "user"), None)
            trial = replace(trial, ending=ended.ending, error=ended.error, stuck_at=where)
            session.supervisor.evidence.wait()
        finally:
            self.output = session.output()
            status = session.close()
            with folder:
                self.results[index] = log.read_bytes() if log.exists() else b""
        progress = session.progress
        self.facts.setdefault("style", progress.get("style", "plain"))
        trial = replace(
            trial,
            steps=session.steps,
            failures=progress["failures"],
            error=trial.error or progress.get("last_error"),
            exit_status=status if trial.ending == "crashed" else None,
            inputs_ran_out_at=progress.get("ran_out_at"),
            distinct_inputs=progress.get("distinct_inputs", 0),
            distinct_shapes=progress.get("distinct_shapes", 0),
            releases=tuple(releases),
        )
        self._record(index, trial)
        return trial

    def has_time_for_another(self, share: float) -> bool:
        """Tell whether a trial of the usual length would end within this share of the time for all."""
        seconds = time.monotonic() - self._started
        return (
            seconds * (1 + 1 / len(self.writer.run.trials)) <= share * _TRIALS_WORTH_OF_TIME * self.caps.trial_seconds
            or seconds < _LEAST_SECONDS
        )

    def skip(self, summary: str) -> None:
        self._amend_run(untried=(*self.writer.run.untried, summary))

    def note_unseen(self, note: str) -> None:
        self.amend(0, unseen=(*self.writer.run.trials[0].unseen, note))

    def amend(self, index: int, **changes: Any) -> None:
        self._record(index, replace(self.writer.run.trials[index], **changes))

    def _set_up(self, session: Session, condition: Condition, code: str) -> None:
        workload = self.workload
        spool = workload.spool and str(workload.spool.path)
        self.facts |= session.order("load", str(workload.path), workload.is_pickled, workload.import_path, spool)
        if code:
            session.order("paste", code)
        self.facts |= session.order("set_up", condition)

    def _record(self, index: int, trial: Trial) -> None:
        trials = self.writer.run.trials
        self._amend_run(trials=(*trials[:index], trial, *trials[index + 1 :]))

    def _amend_run(self, **changes: Any) -> None:
        self.writer.set_run(replace(self.writer.run, **changes))
        for outdated in ("trials", "diagnosis"):
            vars(self).pop(outdated, None)
