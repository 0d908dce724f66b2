"""Diagnose the saved recordings again, and show which answers have changed or are wrong.

    python -m benchmarks.replay                 # exits with 1 if any has changed
    python -m benchmarks.replay --accept        # the answers given now become the ones to compare with
    python -m benchmarks.replay --add SET RECORDING ...

tests/replay/answers.json has, for each recording, what is `right` and what was last `given`. After --add, write the
first: `verdict`, a list, and optionally `names`, patterns that must match the first finding's `fields`.
"""

import argparse
import json
import lzma
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from stanch.analysis.heap.comparison import Comparison
from stanch.analysis.trials.experiments import diagnose
from stanch.recording.reader import read
from stanch.recording.writer import Writer

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "replay"
ANSWERS = FOLDER / "answers.json"
_KEPT_BYTES = 1_000_000  # A path that never changes is dropped if it is lighter.
_KEPT_STACKS = 30


def replay(name):
    with tempfile.NamedTemporaryFile() as file:
        file.write(lzma.decompress((FOLDER / f"{name}.db.xz").read_bytes()))
        file.flush()
        return diagnose(read(Path(file.name)))


def summary(diagnosis):
    first = diagnosis.findings[0] if diagnosis.findings else None
    return " | ".join(filter(None, [diagnosis.verdict, first and first.holder, diagnosis.trigger]))


def is_right(diagnosis, right):
    first = vars(diagnosis.findings[0]) if diagnosis.findings else {}
    text = " ".join(str(first.get(field)) for field in right.get("fields", ()))
    return diagnosis.verdict in right["verdict"] and all(re.search(name, text, re.I) for name in right.get("names", ()))


def add(source, name):
    recording = read(source)
    with tempfile.TemporaryDirectory() as folder:
        writer = Writer(Path(folder, "small.db"), recording.run)
        writer.add_all(map(_shrunk, recording.histories))
        writer.close()
        (FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
        (FOLDER / f"{name}.db.xz").write_bytes(lzma.compress(Path(folder, "small.db").read_bytes()))


def _shrunk(history):
    """Most of a snapshot is libraries' roots that never change, and most of a trace is stacks of a few bytes."""
    still = set()
    if history.snapshots:
        heap = Comparison(history.snapshots)
        roots = [(node, heap.bytes(index)) for index, node in enumerate(heap.nodes) if node.root == "library"]
        still = {node.label for node, sizes in roots if min(sizes) == max(sizes) < _KEPT_BYTES}
    snapshots = []
    for snapshot in history.snapshots:
        places, nodes = {-1: -1}, []
        for index, node in enumerate(snapshot.nodes):
            if node.parent in places and not (node.root == "library" and node.label in still):
                places[index] = len(nodes)
                nodes.append(node._replace(parent=places[node.parent]))
        snapshots.append(replace(snapshot, nodes=tuple(nodes)))
    traces = tuple(replace(trace, stacks=trace.stacks[:_KEPT_STACKS]) for trace in history.stacks)
    return replace(history, snapshots=tuple(snapshots), stacks=traces)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--accept", action="store_true")
    parser.add_argument("--add", nargs="+", default=[], metavar=("SET", "RECORDING"))
    options = parser.parse_args()
    answers = json.loads(ANSWERS.read_text())
    for source in map(Path, options.add[1:]):
        add(source, name := f"{options.add[0]}/{source.stem}")
        answers.setdefault(name, {"right": {"verdict": []}})
    changed = wrong = 0
    for name, answer in answers.items():
        diagnosis = replay(name)
        if (given := summary(diagnosis)) != answer.get("given"):
            changed += 1
            print(f"changed  {name}: {answer.get('given')} → {given}")
        if not is_right(diagnosis, answer["right"]):
            wrong += 1
            print(f"wrong    {name}: {given}")
        answer["given"] = given
    print(f"{len(answers)} recordings, {changed} changed, {wrong} wrong")
    if options.accept or options.add:
        lines = [f"  {json.dumps(name)}: {json.dumps(answers[name], ensure_ascii=False)}" for name in sorted(answers)]
        ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
    return int(changed > 0 and not options.accept and not options.add)


if __name__ == "__main__":
    sys.exit(main())
