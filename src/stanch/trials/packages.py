"""Which installed packages a leak may lie in, so that their releases can be compared."""

import csv
from importlib.metadata import distributions

from stanch.model import paths
from stanch.model.diagnosis import Finding
from stanch.model.holder_paths import HolderPath
from stanch.trials import evidence
from stanch.trials.lab import Lab


def suspects(lab: Lab, finding: Finding) -> list[str]:
    """Return the names of distributions, the likeliest first."""
    files = _files(lab, finding)
    names: dict[str, str] = {}
    for distribution in distributions(path=lab.workload.import_path) if files else ():
        listed = {row[0] for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()) if row}
        if found := listed.intersection(files):
            names = dict.fromkeys(found, distribution.metadata["Name"]) | names
    return list(dict.fromkeys(names[file] for file in files if file in names))


def _files(lab: Lab, finding: Finding) -> list[str]:
    """Return the files of whatever keeps the memory or, if no Python object does, of the code that made it."""
    made_in = [frame.partition(" ")[0].partition(":")[0] for frame in finding.site]
    holder = HolderPath.parse(finding.holder)
    if holder is None:
        # What the user called comes first: a lost array is made by numpy, whoever loses it.
        return [*filter(None, [evidence.binary_of(finding)]), *made_in]
    # What is in the growing container is not at fault for being kept.
    last_item = max((index for index, step in enumerate(holder.steps) if step.kind == "any"), default=len(holder.steps))
    keepers = [found for found in evidence.objects_towards(lab, holder) if len(found.path.steps) <= last_item]
    files = [paths.shorten(found.file, "/") for found in keepers if paths.is_library(found.file)]
    return files[::-1]  # The outermost is the one that the user chose.
