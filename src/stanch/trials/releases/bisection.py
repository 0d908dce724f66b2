"""Judge each release by the same steps as the installed one, as a remedy is judged."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from stanch.model.diagnosis import ALARMS, Diagnosis, Progress
from stanch.model.errors import StanchError
from stanch.model.records import Run, Trial
from stanch.model.releases import Releases, Result, Tried
from stanch.recording.writer import Writer
from stanch.supervisor.evidence.investigator import Depth
from stanch.supervisor.tree import BOOT_FOLDER
from stanch.trials import plan, routines
from stanch.trials.lab import Lab
from stanch.trials.releases.index import Index, NotInstallableError
from stanch.trials.releases.search import Search
from stanch.trials.workload import Workload

_UNWATCHED = Depth(snapshots=0, windows=0)
_HAS_LIMIT = "what grows has a limit"
_GROWS_SHARE = 0.4  # Twice what a cure may leave. A release between the two gets a trial in full.
_CLEAR_READINGS = 30  # With less growth than so many times a meter's jitter, each release gets a trial in full.
_SLOWEST = 4.0  # A release may be so many times as slow as the installed one, and still run all the steps.


class Bisection:
    def __init__(self, lab: Lab, index: Index, folder: Path) -> None:
        self._lab, self._index, self._folder = lab, index, folder
        self._workload = lab.workload
        self._tried: dict[str, Tried] = {}
        self._tried_in_full: set[str] = set()
        self._older, self._newer = (Search(index.releases(newer)) for newer in (False, True))
        self._reference: Trial | None = None
        self._found = Releases(index.package, index.installed)
        self.diagnosis = plan.quick_check(lab)
        """Of the installed release."""

    def run(self) -> Releases:
        installed, verdict = self._index.installed, self.diagnosis.verdict
        try:
            if verdict not in ("steady", "inconclusive"):
                self._measure_reference()
            if verdict not in ALARMS and not self._reference:
                return self._found
            per_step = self._lab.diagnosis.unchanged_bytes_per_step or self.diagnosis.findings[0].bytes_per_step
            self._tried[installed] = Tried(installed, "grows", per_step)
            self._found = replace(self._found, fixed_in=self._nearest_clean(self._newer))
            if clean := self._nearest_clean(self._older):
                later = [installed, *self._older.versions[: self._older.versions.index(clean)]]
                growing = [version for version in later if version in self._tried and self._judge(version) == "grows"]
                self._found = replace(self._found, brought_in=growing[-1], last_clean=clean)
        except KeyboardInterrupt:
            self._found = replace(self._found, is_interrupted=True)
        order = [*reversed(self._older.versions), installed, *self._newer.versions]
        return replace(self._found, tried=tuple(self._tried[version] for version in order if version in self._tried))

    def _measure_reference(self) -> None:
        lab = self._lab
        if lab.writer.recording().histories[0].process.pid not in self.diagnosis.findings[0].pids:
            return  # Only a trial in full sees a child's growth.
        total, most_steps = lab.trials.total(), lab.writer.run.trials[0].steps // 2
        trial = lab.run(Trial("reference"), lambda s, _: routines.for_a_while(s, total, most_steps, 0), _UNWATCHED)
        yardstick = lab.trials.remedy_yardstick()
        if yardstick and yardstick[1] * trial.steps >= _CLEAR_READINGS * yardstick[0].readable:
            self._reference = trial

    def _nearest_clean(self, search: Search) -> str | None:
        """The release that is named must also pass a trial in full, whose verdict needs no comparison."""
        while (version := search.nearest_clean(self._judge)) and self._reference:
            if self._judge_in_full(version) == "clean":
                return version
        growing = [v for v in search.versions if v in self._tried and self._tried[v].result == "grows"]
        if version or not growing or self.diagnosis.verdict not in ALARMS:
            return version
        # A fix may give a cache a limit. That grows as fast over a few steps, and only a snapshot shows the limit.
        farthest = self._tried[growing[-1]]
        if self._judge_in_full(farthest.version) == "clean" and self._tried[farthest.version].note == _HAS_LIMIT:
            for doubtful in set(growing) - self._tried_in_full:
                del self._tried[doubtful]
            return search.nearest_clean(self._judge_in_full)
        self._tried[farthest.version] = farthest
        return None

    def _judge_in_full(self, version: str) -> Result:
        first = self._tried.get(version)
        if version not in self._tried_in_full and not (first and first.result == "skipped"):
            second = self._try(version, self._in_full)
            self._tried[version] = replace(first, result=second.result, note=second.note) if first else second
        return self._tried[version].result

    def _judge(self, version: str) -> Result:
        if version not in self._tried:
            self._tried[version] = self._try(version, self._beside_reference if self._reference else self._in_full)
        return self._tried[version].result

    def _try(self, version: str, measure: Callable[[str, Workload], Tried]) -> Tried:
        self._lab.tell(Progress(f"{self._index.package} {version}", 0))
        overlay = self._folder / "overlay"
        try:
            needs = self._index.install(version, overlay)
            return replace(measure(version, self._overlaid(overlay)), needs=needs)
        except NotInstallableError:
            return Tried(version, "skipped", note="it does not install from wheels")
        finally:
            shutil.rmtree(overlay, ignore_errors=True)

    def _overlaid(self, overlay: Path) -> Workload:
        """PYTHONPATH carries the overlay to the workload's children too."""
        workload, python = self._workload, self._workload.python
        for name in {
            entry.name for entry in overlay.iterdir() if entry.suffix == ".py" or (entry / "__init__.py").exists()
        }:
            beside = workload.path.with_name(name)
            is_package = _is_part_of(name, self._index.package)
            if is_package and (beside.is_file() or (beside / "__init__.py").exists()):
                raise StanchError(f"{beside} would be imported in place of each release. Move the workload elsewhere.")
        path = os.pathsep.join(filter(None, [str(BOOT_FOLDER), str(overlay), os.environ.get("PYTHONPATH")]))
        return replace(
            workload,
            import_path=[workload.import_path[0], str(overlay), *workload.import_path[1:]],
            python=replace(python, environment=python.environment | {"PYTHONPATH": path}),
        )

    def _beside_reference(self, version: str, workload: Workload) -> Tried:
        lab, reference, yardstick = self._lab, self._reference, self._lab.trials.remedy_yardstick()
        assert reference
        assert yardstick
        samples = lab.trials.samples("reference")
        seconds = _SLOWEST * max(routines.REFERENCE_SECONDS, samples[-1].seconds - samples[0].seconds)
        lab.workload = workload
        trial = lab.run(
            Trial("remedy", summary=f"{self._index.package} {version}", change=version),
            lambda session, _: routines.for_steps(session, reference.steps, seconds),
            _UNWATCHED,
        )
        remedy = next(remedy for remedy in lab.diagnosis.remedies if remedy.change == version)
        if remedy.problem:
            return Tried(version, "skipped", note=_failure(trial) or remedy.problem)
        growth = lab.trials.growth(yardstick[0], lab.trials.samples(len(lab.writer.run.trials) - 1)) or 0.0
        if remedy.cured or growth >= _GROWS_SHARE * yardstick[1]:
            return Tried(version, "clean" if remedy.cured else "grows", remedy.bytes_per_step)
        return self._in_full(version, workload)  # What is left may be warm-up, or a smaller share of the same leak.

    def _in_full(self, version: str, workload: Workload) -> Tried:
        self._tried_in_full.add(version)
        lab = Lab(workload, Writer(None, Run(workload.name, "")), self._lab.caps, lambda _: None)
        try:
            diagnosis = plan.quick_check(lab)
        except plan.WorkloadError:
            return Tried(version, "skipped", note=_failure(lab.writer.run.trials[0]) or "the step raises")
        if diagnosis.verdict == "inconclusive":
            return Tried(version, "skipped", note=f"no clear verdict. {diagnosis.advice}")
        if diagnosis.verdict not in ALARMS:
            has_limit = any(f.kind == "bounded" and f.level_bytes and f.bytes_per_second for f in diagnosis.findings)
            return Tried(version, "clean", note=_HAS_LIMIT if has_limit else None)
        per_step = _leak_per_step(diagnosis)
        is_same_layer = diagnosis.findings[0].count_per_second and self.diagnosis.findings[0].count_per_second
        if is_same_layer or per_step >= _GROWS_SHARE / 2 * (self._tried[self._index.installed].bytes_per_step or 0.0):
            return Tried(version, "grows", per_step)
        return Tried(version, "clean", per_step, "a much smaller growth is left, which may be a cache or another leak")


def _is_part_of(module: str, package: str) -> bool:
    """Wheels also ship stray folders such as `tests`, which a project may have too."""
    return module.removesuffix(".py").lower().replace("_", "-") in package


def _leak_per_step(diagnosis: Diagnosis) -> float:
    return sum(finding.bytes_per_step or 0.0 for finding in diagnosis.findings if finding.kind in ALARMS)


def _failure(trial: Trial) -> str | None:
    return f"the workload raises {trial.error}" if trial.error and trial.error != "every step" else None
