"""`stanch check --python`, and a bug in stanch itself."""

import subprocess
import sys

import pytest

from stanch.cli.main import main
from stanch.model.errors import StanchError
from stanch.trials import plan, pythons


def test_trials_run_in_an_environment_that_has_no_stanch(lab):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", lab.folder / "app"], check=True)
    (packages,) = lab.folder.glob("app/lib/*/site-packages")
    (packages / "hoarder.py").write_text("kept = []\ndef work(): kept.append(bytearray(5000))")
    source = """
        import importlib.util, time, hoarder
        from stanch.inputs import texts as inputs
        assert not importlib.util.find_spec("psutil")
        def step(state, x):
            time.sleep(0.001); hoarder.work()
    """
    result = lab.stanch("check", "--python", "app/bin/python", "--max-seconds", "4", lab.write(source, "work.py"))
    assert (result.status, result.finding["holder"]) == (1, "hoarder.kept[*]")
    assert result.diagnosis["remedies"][0]["cured"]
    assert str(packages) in pythons.at(lab.folder / "app").import_path


def test_what_is_no_python_is_refused(tmp_path):
    (tmp_path / "other").write_text("#!/bin/sh\necho hello")
    (tmp_path / "other").chmod(0o755)
    for path, cause in [
        (tmp_path / "absent", "is not a Python"),
        (tmp_path, "is not a Python"),
        (tmp_path / "other", "did not run"),
    ]:
        with pytest.raises(StanchError, match=cause):
            pythons.at(path)


def test_a_bug_in_stanch_is_not_taken_for_a_leak(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plan, "check", lambda lab: 1 / 0)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (tmp_path / "work.py").write_text("def step(state, x): pass")
    assert main(["check", "work.py"]) == 2
    assert "this is a bug" in capsys.readouterr().err
