"""The package as users install it."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from stanch.supervisor.launch.target import default_python

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_installed_from_a_git_url_it_runs_outside_the_checkout(lab):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, lab.folder / "env"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", lab.folder / "env", f"git+{ROOT.as_uri()}"], check=True)
    options = "--json", "diagnosis.json", "--html", "page.html", "--output", "recording.db"
    result = lab.finish(
        lab.start(["env/bin/stanch", "run", "--trace", *options, lab.write("import support; support.leak(4, 4)")])
    )
    assert (result.finding["holder"], result.finding["site_evidence"]) == ("support.kept[*]", "allocated")
    assert "uPlot" in (lab.folder / "page.html").read_text()


@pytest.fixture
def other_python(lab):
    """An environment that has no stanch, and the variables that activate it."""
    home = lab.folder / "other"
    venv.create(home, symlinks=True)
    return home / "bin" / "python", {"VIRTUAL_ENV": str(home), "PATH": f"{home / 'bin'}:{os.defpath}"}


def test_a_script_runs_on_the_activated_python(lab, other_python):
    python, activated = other_python
    result = lab.run("import sys, support; print(sys.executable); support.leak(4, 4)", env=activated)
    assert result.stdout.splitlines()[0] == str(python)
    assert result.finding["holder"] == "support.kept[*]"


def test_which_python_is_the_default(other_python, monkeypatch, tmp_path):
    python, activated = other_python
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", activated["PATH"])
    assert default_python() == sys.executable
    monkeypatch.setenv("CONDA_PREFIX", activated["VIRTUAL_ENV"])
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "work")
    assert default_python() == str(python)
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")
    assert default_python() == sys.executable
    (tmp_path / "uv-receipt.toml").touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert default_python() == str(python)


def test_the_plugin_loads_in_pytest_6(lab):
    install = [sys.executable, "-m", "uv", "--quiet", "pip", "install", "--python", sys.executable]
    subprocess.run([*install, "--target", lab.folder / "old", "pytest==6.2.5"], check=True)
    source = """
        import pytest
        kept = []
        def test_it():
            assert pytest.__version__ == "6.2.5"
            kept.append(bytearray(5_000_000))
    """
    command = [sys.executable, "-m", "pytest", "--assert=plain", "-p", "stanch.integrations.pytest_plugin", "--stanch"]
    env = {"PYTHONPATH": "old", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = lab.finish(lab.start([*command, lab.write(source, "test_it.py")], env))
    assert result.status == 0, result.stdout + result.stderr
    assert "test_it.kept[*]" in result.stdout
