"""The example package of docs/extending.md, and the public types."""

import re
from pathlib import Path

import stanch
from stanch.recording.reader import read

PAGE = Path(__file__).parents[1].joinpath("docs/extending.md").read_text(encoding="utf-8")
WIDGETS = """
    import time
    renderers = []
    class Renderer:
        def __init__(self):
            self.glyphs = {}; renderers.append(id(self))
        def draw(self, x):
            time.sleep(0.001); self.glyphs[x] = bytearray(5000)
            return x
        def forget(self):
            self.glyphs = {}
    def pool_bytes():
        return 4096
"""


def test_the_example_package_is_used_and_a_broken_one_is_named(lab):
    files = dict(re.findall(r"(?s)```\w+\n# (\S+)\n(.*?)```", PAGE))
    entries = files.pop("pyproject.toml").partition("\n\n")[2].replace("project.entry-points.", "").replace('"', "")
    site = lab.folder / "site-packages"
    site.mkdir()
    for name, text in {
        **files,
        "stanch_widgets-1.0.dist-info/METADATA": "Name: stanch-widgets\nVersion: 1.0",
        "stanch_widgets-1.0.dist-info/entry_points.txt": entries,
        "broken-1.0.dist-info/METADATA": "Name: broken\nVersion: 1.0",
        "broken-1.0.dist-info/entry_points.txt": "[stanch.knowledge]\nbroken = absent\n[stanch.adapters]\nother = absent",
        "widgets.py": WIDGETS,
        "py_widgets-2.0.dist-info/METADATA": "Name: py-widgets\nVersion: 2.0",
        "py_widgets-2.0.dist-info/RECORD": "widgets.py,,",
    }.items():
        lab.write(text, f"site-packages/{name}")
    source = """
        import sys, widgets
        assert "importlib.metadata" not in sys.modules
        def setup(): return {"renderer": widgets.Renderer()}
        def step(state, x): return state["renderer"].draw(x), "stanch_widgets.adapter" in sys.modules and 1 / 0
    """
    result = lab.stanch("check", "--max-seconds", "3", lab.write(source, "work.py"), env={"PYTHONPATH": str(site)})
    assert "until forget() is called" in " ".join(result.finding["notes"])
    cures = [remedy["summary"] for remedy in result.diagnosis["remedies"] if remedy["cured"] and not remedy["caveat"]]
    assert any(cure.startswith('state["renderer"].forget() every') for cure in cures)
    assert read(lab.folder / "recording.db").histories[0].samples[-1].meters["pool_bytes:widgets"] == 4096
    assert sum("plug-in" in note and "ModuleNotFoundError" in note for note in result.diagnosis["unseen"]) == 2
    assert "stanch bisect --package py-widgets work.py" in result.stdout


def test_the_documented_types_are_exported_and_described():
    names = re.findall(r"`([A-Z]\w+)`", PAGE.partition("## Types")[2])
    assert {name for name in dir(stanch) if name[0].isupper()} - set(names) == {"ASGIMiddleware", "WSGIMiddleware"}
    for kind in (getattr(stanch, name) for name in names):
        assert not isinstance(kind, type) or not kind.__doc__.startswith(kind.__name__ + "(")
