"""Compare torch's releases: `python -m benchmarks.torch_releases PYTHON...`, each an environment with one of them."""

import json
import os
import sys
import tempfile
from pathlib import Path

import stanch
from benchmarks.common import PROGRAMS, STANCH, diagnosis, run, show
from stanch.recording.reader import read

GRAPHS = Path(__file__).resolve().parents[1] / "tests/programs/kept_graphs.py"


def measure(python, folder):
    walked = json.loads(run([python, GRAPHS], os.environ | {"PYTHONPATH": str(Path(stanch.__path__[0]).parent)}).stdout)
    print(f"torch {walked['torch']}")
    for place in ("host", "device"):
        show(f"the walk's bytes, {place}", ", ".join(f"{name} {size:,}" for name, size in walked[place].items()))
    show("hooks that the walk ran", len(walked["hooks_run"]))
    answer, recording = folder / "diagnosis.json", folder / "recording.db"
    run([*STANCH, "run", "--json", answer, "--output", recording, python, PROGRAMS / "kept_losses.py"])
    found = diagnosis(answer)
    show("stanch run", f"{found['verdict']}: " + ", ".join(str(finding["holder"]) for finding in found["findings"]))
    losses = next(node for node in read(recording).histories[0].snapshots[-1].nodes if node.label == ".losses")
    show("bytes for each kept loss", f"{losses.total_bytes / losses.items:,.0f}")


if __name__ == "__main__":
    for python in sys.argv[1:] or [sys.executable]:
        with tempfile.TemporaryDirectory() as folder:
            measure(python, Path(folder))
