"""Names that a program makes from its data stay out of recordings and reports. Written ones stay in."""

import json
import sys

import pytest

from stanch.reports.html.source import source_line
from stanch.supervisor.evidence.stacks import python_frame

pytestmark = pytest.mark.traces

DESCRIBE = """
    import json, threading, time
    from stanch.model import wire
    from stanch.probe import snapshot
    def describe():
        with open("heap.json", "w") as file:
            json.dump(wire.decode(snapshot._describe_heap([])), file, default=repr, ensure_ascii=False)
    def heap():
        thread = threading.Thread(target=describe)
        thread.start()
        thread.join()
    def data():
        return bytearray(20_000)
"""
LIBRARY = """
    import collections, dataclasses
    from describing import data
    @dataclasses.dataclass
    class PlainRecord:
        only_declared: object
    @dataclasses.dataclass(slots=True)
    class SlottedRecord:
        only_slotted: object
    WrittenPair = collections.namedtuple("WrittenPair", "left right")
    only_assigned = [PlainRecord(data()), SlottedRecord(data()), WrittenPair(data(), 1)]
"""
PROGRAM = """
    import collections, dataclasses, gc, os, sys, threading, types, numpy, library
    from describing import data, heap
    gc.disable()
    name = os.environ["SECRET"]
    globals()[name] = data()
    globals()[f"__{name}__"] = data()
    made = [
        type(name, (bytearray,), {})(data()),
        type("Known", (), {"__module__": name, name: data()}),
        dataclasses.make_dataclass(name, [name + "a"])(data()),
        dataclasses.make_dataclass("Row", [name + "b"], slots=True)(data()),
        collections.namedtuple(name, [name])(data()),
        types.SimpleNamespace(**{f"__{name}": data()}),
        numpy.random.default_rng(), numpy.ones(5000),
    ]
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = name + ".py"
    for file in ("<string>", name + ".py", __file__):
        exec(compile(f'''
    class {name}Class:
        {name}_table = {{"{name}_key": data()}}
    def {name}_function({name}_argument):
        {name}_local = data()
        def {name}_inner(): return {name}_local, {name}_inner
        yield {name}_inner
    def {name}_target({name}_event, {name}_data): {name}_event.wait()
    ''', file, "exec"), vars(module).update(data=data) or vars(module))
        generator = getattr(module, name + "_function")(data())
        made += [generator, next(generator), getattr(module, name + "Class")()]
        next(getattr(module, name + "_function")(data()))
        threading.Thread(target=getattr(module, name + "_target"), args=(threading.Event(), data()), daemon=True).start()
    heap()
"""


def heap_of(lab, *words):
    lab.write(DESCRIBE, "describing.py")
    result = lab.finish(lab.start([sys.executable, *words], env={"SECRET": "Hunter2"}))
    assert result.status == 0, result.stderr
    text = (lab.folder / "heap.json").read_text()
    assert json.loads(text)[1] is None
    return text


def test_made_names_are_left_out_and_written_ones_are_kept(lab):
    lab.write(LIBRARY, "library.py")
    heap = heap_of(lab, lab.write(PROGRAM))
    assert "Hunter2" not in heap, heap[heap.find("Hunter2") - 200 :][:400]
    written = ".only_assigned .only_declared .only_slotted library.PlainRecord library.WrittenPair numpy.ndarray .made"
    for name in [*written.split(), "bytearray subclass", "<generated>()", "numpy.random._generator.Generator"]:
        assert f'"{name}"' in heap


def test_a_program_given_on_the_command_line_keeps_its_names(lab):
    source = "from describing import *\nclass Typed: pass\nonce = Typed()\ndef work(argument): heap()\nonce.field = data()\nwork(data())"
    heap = heap_of(lab, "-c", source)
    for name in ("Typed", ".once", ".field", "work()", " → argument"):
        assert f'"{name}"' in heap


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        (("serve.py", 1, "handle"), ("serve.py", "handle")),
        (("serve.py", 1, "<lambda>"), ("serve.py", "<lambda>")),
        (("serve.py", 1, "hunter2"), ("serve.py", "<generated>")),
        (("<string>", 1, "hunter2"), ("<string>", "<generated>")),
        (("<rule hunter2>", 1, "<module>"), ("<generated>", "<module>")),
        (("hunter2.py", 1, "hunter2"), ("<generated>", "<generated>")),
        (("/tmp/ipykernel_12/345.py", 1, "train"), ("345.py", "train")),
        (("spacy/vocab.pyx", 1, "get"), ("spacy/vocab.pyx", "get")),
    ],
)
def test_frames_of_generated_code_are_not_named(tmp_path, raw, shown):
    (tmp_path / "serve.py").write_text("def handle(): pass")
    assert python_frame(raw, str(tmp_path))[::2] == shown


@pytest.mark.parametrize(
    ("source", "number", "shown"),
    [
        ("""log["rows"].append(f(1) + b"a")  # don't: hunter2""", 1, 'log["…"].append(f(1) + "…")'),
        ("""keep('#', x)  # "hunter2\"""", 1, 'keep("…", x)'),
        ('query = """\nhunter2\n""" + rest', 2, '"…"'),
        ('query = """\nhunter2""" + rest', 2, '"…" + rest'),
        ("""if x:\n    keep(f"hunter2 {a['hunter2']:>{b}}", y)""", 2, 'keep("…", y)'),
        (r"""keep("a\" hunter2", z)""", 1, 'keep("…", z)'),
        ("x = 1", 5, ""),
    ],
)
def test_a_source_line_keeps_its_code_and_loses_its_strings_and_comments(tmp_path, monkeypatch, source, number, shown):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "serve.py").write_text(source + "\n")
    assert source_line(f"serve.py:{number} handle") == shown


def test_a_line_that_does_not_parse_shows_no_string(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "serve.py").write_text("keep('hunter2)\n")
    assert "hunter2" not in (source_line("serve.py:1 handle") or "")
