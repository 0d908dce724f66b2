"""The statement that adds to a holder, and the limits that count."""

import collections
import queue
import textwrap

import pytest

from stanch.model.records import HeapNode, Snapshot
from stanch.probe.heap import limits
from stanch.probe.heap.kinds import Kind
from stanch.supervisor.evidence import keeping

SOURCE = """\
    LOG = []
    class Callback:
        def on_end(self, output):
            self.outputs.append(output)
    class Other:
        def on_end(self, output):
            self.outputs.append(output)
    def shadows(LOG):
        LOG.append(1)
    def logs():
        LOG.append(1)
    def main():
        seen, state = {}, {}
        seen[len(seen)] = 1
        state["by user"][len(seen)].add(1)
        alias = state["hidden"]
        alias.append(1)
    def other():
        seen = []
        seen.append(1)
"""


def heap(seconds, root, label, steps):
    count = 1000 * seconds
    nodes = [HeapNode(-1, label, "dict", root, 1, 1, 100 * count, count, 1, None, 0, 0, "")]
    for step, type_name in [*steps, ("[*]", "bytes")]:
        members, items = (count, 0) if type_name == "bytes" else (1, count)
        nodes.append(
            HeapNode(
                len(nodes) - 1, step, type_name, "", members, len(nodes) + 1, 100 * count, count, items, None, 0, 0, ""
            )
        )
    return Snapshot(seconds, tuple(nodes), {}, 0.0)


@pytest.mark.parametrize(
    ("root", "label", "steps", "expected"),
    [
        ("module", "__main__", [(".hook", "Callback"), (".outputs", "list")], ["app.py:4 on_end"]),
        ("module", "__main__", [(".LOG", "list")], ["app.py:11 logs"]),
        ("frame", "main()", [(" → seen", "dict")], ["app.py:14 main"]),
        ("frame", "main()", [(" → state", "dict"), ('["by user"]', "dict"), ("[*]", "set")], ["app.py:15 main"]),
        ("frame", "main()", [(" → state", "dict"), ('["hidden"]', "list")], []),
        ("module", "elsewhere", [(".LOG", "list")], []),
    ],
)
def test_the_statement_is_found_or_nothing_is_said(tmp_path, root, label, steps, expected):
    (tmp_path / "app.py").write_text(textwrap.dedent(SOURCE))
    earlier, later = (heap(seconds, root, label, steps) for seconds in (1, 2))
    found, is_explained = keeping.annotate(earlier, later, {"__main__": str(tmp_path / "app.py")}, str(tmp_path))
    assert [line for node in found.nodes for line in node.kept_at] == expected
    assert is_explained == bool(expected)


class Predictor:
    def __init__(self):
        self.max_len, self.history = 4096, []

    def predict(self, tokens):
        self.history.append(tokens[: self.max_len] if len(tokens) > self.max_len else tokens)


class Recent(Predictor):
    def __init__(self):
        self.max_kept, self.kept, self.history = 100, {}, []

    def keep(self, key):
        if len(self.kept) >= self.max_kept:
            del self.kept[next(iter(self.kept))]


class Slotted:
    __slots__ = ("capacity", "data", "unset")

    def __init__(self):
        self.capacity, self.data = 30, {}

    def trim(self):
        while len(self.data) > self.capacity:
            self.data.popitem()


class Cache(collections.OrderedDict):
    def __init__(self):
        self.capacity = 50

    def __setitem__(self, key, value):
        if len(self) >= self.capacity:
            self.popitem(last=False)


@pytest.mark.parametrize(
    ("thing", "label", "limit"),
    [
        (Predictor(), ".history", None),
        (Recent(), ".kept", 100),
        (Recent(), ".history", None),
        (Slotted(), ".data", 30),
        (Cache(), ".anything", 50),
        (queue.Queue(7), ".queue", 7),
        (queue.Queue(), ".queue", None),
    ],
)
def test_a_limit_counts_only_if_code_enforces_it(thing, label, limit):
    found = limits.enforced(thing, Kind(type(thing), []))
    assert (found.get(label) or found.get(limits.EVERY_ATTRIBUTE)) == limit
