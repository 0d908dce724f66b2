"""What a process is called in a report: its role, or the trial that it ran."""

from collections.abc import Sequence

from stanch.model.charts import ProcessCharts, Role
from stanch.model.records import Condition, Trial

_ROLES: dict[Role, str] = {
    "main": "main process",
    "forked": "forked worker",
    "spawned": "Python child",
    "tracker": "multiprocessing's resource tracker",
    "other": "child without a probe",
}
_TRIALS: dict[Condition, tuple[str, str]] = {
    "baseline": ("the workload, watched", "Snapshots and traces of this trial give the verdict and the holder."),
    "long": ("a longer run", "It looks for a plateau, in case the growth is a cache that fills."),
    "reference": ("no fix", "The workload unchanged and without snapshots, to compare fixes and triggers with."),
    "repeats": ("each input repeated", "It tells whether only new inputs, or only some inputs, cause the growth."),
    "old-shapes": ("new values in old shapes", "It tells whether new values or new shapes cause the growth."),
    "new-threads": ("a new thread for each step", "It looks for memory that each thread leaves behind."),
    "reloads": ("setup() before each step", "It looks for memory that each reload leaves behind."),
    "remedy": ("fix", "The workload with this change, over the same steps as with no fix."),
}


def trial_of(process: ProcessCharts, trials: Sequence[Trial]) -> Trial | None:
    return trials[process.trial] if process.trial is not None and 0 <= process.trial < len(trials) else None


def role(process: ProcessCharts, trials: Sequence[Trial]) -> str:
    if not (trial := trial_of(process, trials)):
        return _ROLES[process.role]
    title = _TRIALS[trial.condition][0] + (f": {trial.summary}" if trial.summary else "")
    return title if process.role == "main" else f"{_ROLES[process.role]} of {title}"


def label(process: ProcessCharts, trials: Sequence[Trial]) -> str:
    return f"{role(process, trials)} ({process.name}, pid {process.pid})"


def purpose(trial: Trial) -> str:
    return _TRIALS[trial.condition][1]
