"""`stanch bisect`, on an index of wheels that the tests make."""

import json
import os
import subprocess
import sys
import venv
import zipfile

import pytest
from conftest import STANCH

from stanch.trials.releases import pip_settings
from stanch.trials.releases.search import Search

RESULTS = {"g": "grows", "c": "clean", "s": "skipped"}
CLEAN, LEAKING = "def work(): pass", "kept = []\ndef work(): kept.append(bytearray(4000))"
RELEASES = {
    "1.0": (CLEAN, ""),
    "1.1": (LEAKING, ""),
    "1.2": ("import no_such_module", ""),
    "1.3": (CLEAN, "Requires-Dist: stanch-test-absent\n"),
    "2.0rc1": (CLEAN, ""),
    "2.0": ("import stanch_test_helper\n" + CLEAN, "Requires-Dist: stanch-test-helper\n"),
}


@pytest.mark.parametrize(
    ("history", "nearest", "most_trials"),
    [
        ("", None, 0),
        ("c" * 50, 0, 1),
        ("g" * 37 + "c" * 163, 37, 10),
        ("g" * 200, None, 5),
        ("ggsssccc", 5, 7),
        ("ggcc" + "g" * 20, 2, 4),
        ("g" * 9 + "c" + "s" * 100, 9, 10),
        ("s" * 5 + "c" * 20, 5, 9),
        ("s" * 200, None, 8),
    ],
)
def test_the_search(history, nearest, most_trials):
    judged = []
    found = Search(iter(range(len(history)))).nearest_clean(lambda n: judged.append(n) or RESULTS[history[n]])
    assert found == nearest
    assert len(set(judged)) == len(judged) <= most_trials


def write_wheel(folder, name, version, source, requires=""):
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in {**files, f"{info}/RECORD": "".join(f"{path},,\n" for path in files)}.items():
            wheel.writestr(path, text)


@pytest.fixture
def bisect(lab):
    """Run it for an environment that has release 1.1, and no stanch. No index but the folder of wheels is asked."""
    (wheels := lab.folder / "wheels").mkdir()
    write_wheel(wheels, "stanch_test_helper", "1.0", "")
    for version, release in RELEASES.items():
        write_wheel(wheels, "stanch_test_library", version, *release)
    venv.create(lab.folder / "env", symlinks=True)
    install = "pip", "install", "-q", "--no-index", "--no-cache", "--python", lab.folder / "env"
    subprocess.run([sys.executable, "-m", "uv", *install, *wheels.glob("*-1.1-*")], check=True)
    lab.write("import time, stanch_test_library as library\ndef step(state, x): library.work(); time.sleep(0.0005)")

    def run(package, links=wheels):
        (lab.folder / "uv.toml").write_text(f"no-index = true\nfind-links = ['{links}']\ncache-dir = 'cache'")
        options = "--python", "env", "--max-memory", "200MB", "--json", "out.json"
        return lab.finish(lab.start([*STANCH, "bisect", *options, "--package", package, "program.py"]))

    return run


def test_it_names_both_releases_and_leaves_the_environment_alone(lab, bisect):
    def installed():
        return sorted(path.name for path in lab.folder.glob("env/lib/*/site-packages/*") if path.name != "__pycache__")

    before, result = installed(), bisect("Stanch_Test.Library")
    assert result.status == 0, result.stdout + result.stderr
    assert result.stdout.startswith("Upgrade stanch-test-library to 2.0. Or pin stanch-test-library to 1.0")
    diagnosis = json.loads((lab.folder / "out.json").read_text())
    releases = diagnosis["releases"]
    assert (diagnosis["verdict"], releases["brought_in"], releases["fixed_in"]) == ("leak", "1.1", "2.0")
    assert [(tried["version"], tried["result"], tried["note"], tried["needs"]) for tried in releases["tried"]] == [
        ("1.0", "clean", None, []),
        ("1.1", "grows", None, []),
        ("1.2", "skipped", "the workload raises ModuleNotFoundError", []),
        ("1.3", "skipped", "it does not install from wheels", []),
        ("2.0", "clean", None, ["stanch-test-helper==1.0"]),
    ]
    assert installed() == before


def test_what_it_cannot_search_gets_one_line(lab, bisect):
    (empty := lab.folder / "empty").mkdir()
    for result, cause in (
        (bisect("stanch-test-library", empty), "no package index in reach"),
        (bisect("stanch-test-helper"), "is not installed"),
        (bisect("library==1.0"), "name alone"),
    ):
        assert (result.status, result.stderr.count("\n"), cause in result.stderr) == (2, 1, True), result.stderr


def test_pips_index_is_used_unless_uv_has_one(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(pip_settings, "_configuration_folders", lambda: [tmp_path])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pip.conf").write_text("[global]\nindex_url = file:///private/simple\n")
    assert pip_settings.for_uv(tmp_path)[1]["UV_INDEX_URL"] == "file:///private/simple"
    (tmp_path / "pyproject.toml").write_text("[[tool.uv.index]]\nurl = 'file:///other/simple'\n")
    assert pip_settings.for_uv(tmp_path) == ([], {})
