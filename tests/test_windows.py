"""Windows CPython under Wine. `.ci/windows` sets it up, and names it in STANCH_WINDOWS_PYTHON."""

import os
from pathlib import Path

import pytest

import stanch

PYTHON = os.environ.get("STANCH_WINDOWS_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="needs Windows CPython under Wine")


def wine(lab, *words):
    env = {"WINEDEBUG": "-all", "PYTHONPATH": "Z:" + str(Path(stanch.__file__).parents[1]), "PYTHONUTF8": "1"}
    return lab.finish(lab.start(["wine", PYTHON, *words], env=env))


def test_run(lab):
    source = "import support\nfor n in support.steps(4, seconds=8): support.kept.append(f'{n:20000}')\nprint('done')"
    result = wine(
        lab, "-m", "stanch", "run", "--trace", "--json", "diagnosis.json", "--output", "recording.db", lab.write(source)
    )
    assert (result.stdout, result.verdict, result.finding["holder"]) == ("done\n", "leak", "support.kept[*]")
    assert any("memray" in note for note in result.diagnosis["unseen"])


def test_check(lab):
    source = "import time\nkept = []\ndef step(state, x):\n    time.sleep(0.001); kept.append(f'{x:20000}')"
    result = wine(lab, "-m", "stanch", "check", "--json", "diagnosis.json", lab.write(source, "work.py"))
    assert (result.status, result.finding["holder"], result.diagnosis["trigger"]) == (1, "work.kept[*]", "every-step")
    assert result.diagnosis["remedies"][0]["cured"]


def test_contain(lab):
    source = "import stanch\nwith stanch.contain(lambda: str.upper) as model: print(model('a'))"
    assert wine(lab, lab.write(source)).stdout == "A\n"
