"""Each remedy that is marked as a cure holds when it is pasted into its workload and run without stanch."""

import sys
from pathlib import Path

import pytest

CURES = Path(__file__).parents[1] / "benchmarks/cures.py"


@pytest.mark.parametrize(
    ("step", "cures"),
    [
        ("state['log'].append(b'x' * (20_000 + x)); return x * x", ['state["log"].clear()', "setup() again"]),
        ("state['log'].append(b'x' * (20_000 + x)); return len(state['log'][-2:][0])", ["drop the older half"]),
        ("cycle = [b'x' * (100_000 + x)]; cycle.append(cycle); return len(cycle[0])", ["gc.collect() after each step"]),
    ],
)
def test_cures_hold_without_stanch(lab, step, cures):
    source = f"import time\ndef setup(): return {{'log': []}}\ndef step(state, x):\n    time.sleep(0.002); {step}\n"
    result = lab.finish(lab.start([sys.executable, CURES, "--max-seconds", "4", lab.write(source, "work.py")]))
    assert result.status == 0, result.stdout + result.stderr
    assert "other results" not in result.stdout
    for cure in cures:
        assert f"holds: {cure}" in result.stdout, result.stderr
