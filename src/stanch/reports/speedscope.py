"""The holders and the traced stacks, in the file format of the speedscope viewer."""

import json
from collections.abc import Sequence

import stanch
from stanch.model.charts import Charts, Measure, Tree
from stanch.model.diagnosis import Diagnosis
from stanch.model.records import Trial
from stanch.reports.processes import label

_SCHEMA = "https://www.speedscope.app/file-format-schema.json"  # speedscope knows its format by this text.


def render(diagnosis: Diagnosis, charts: Charts, trials: Sequence[Trial]) -> str:
    """One profile for each measure of each tree. A path of holders takes the place of a stack."""
    frames: dict[str, int] = {}
    profiles = []
    for process in charts.processes:
        for tree in process.trees:
            stacks = _stacks(tree, frames)
            for measure in tree.measures:
                what = f"holders by {measure.name}" if tree.kind == "holders" else measure.name
                profiles.append(_profile(f"{what}: {label(process, trials)}", tree, measure, stacks))
    profiles = [profile for profile in profiles if profile["endValue"]]
    document = {
        "$schema": _SCHEMA,
        "name": diagnosis.program,
        "exporter": f"stanch@{stanch.__version__}",
        "shared": {"frames": [{"name": name} for name in frames]},
        # speedscope refuses a file without a profile.
        "profiles": profiles or [_sampled("no snapshot or trace was taken", "none", [], [])],
    }
    return json.dumps(document, separators=(",", ":")) + "\n"


def _stacks(tree: Tree, frames: dict[str, int]) -> list[list[int]]:
    stacks: list[list[int]] = []
    for branch in tree.branches:
        frame = frames.setdefault(branch.label.strip(), len(frames))
        stacks.append([*(stacks[branch.parent] if stacks else ()), frame])
    return stacks


def _profile(name: str, tree: Tree, measure: Measure, stacks: list[list[int]]) -> dict[str, object]:
    own = [width - below for width, below in zip(*tree.widths(measure), strict=True)]
    # Its first view draws the samples in their order, so those that share a path must be together.
    weighed = sorted((stack, weight) for stack, weight in zip(stacks, own, strict=True) if weight)
    return _sampled(name, "bytes" if measure.is_bytes else "none", [s for s, _ in weighed], [w for _, w in weighed])


def _sampled(name: str, unit: str, samples: list[list[int]], weights: list[int]) -> dict[str, object]:
    extent = {"startValue": 0, "endValue": sum(weights)}
    return {"type": "sampled", "name": name, "unit": unit, **extent, "samples": samples, "weights": weights}
