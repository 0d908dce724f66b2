"""The package as users install it."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_installed_from_a_git_url_it_runs_outside_the_checkout(lab):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, lab.folder / "env"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", lab.folder / "env", f"git+{ROOT.as_uri()}"], check=True)
    options = "--json", "diagnosis.json", "--html", "page.html", "--output", "recording.db"
    result = lab.finish(lab.start(["env/bin/stanch", "run", *options, lab.write("import support; support.leak(4, 4)")]))
    assert (result.finding["holder"], result.finding["site_evidence"]) == ("support.kept[*]", "allocated")
    assert "uPlot" in (lab.folder / "page.html").read_text()
