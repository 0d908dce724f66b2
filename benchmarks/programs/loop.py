"""Work for a while, and write down what that took. `LOOP` holds the arguments, which profilers pass differently."""

import json
import os
import time
from pathlib import Path


def python():
    document = {"rows": [{"id": n, "name": f"row {n}", "tags": ["a", "b"]} for n in range(100)]}
    return lambda: sorted(row["name"].upper() for row in json.loads(json.dumps(document))["rows"])


def spacy():
    import spacy

    nlp = spacy.blank("en")
    return lambda: [token.text for token in nlp("The quick brown fox doesn't jump over 3 lazy dogs. " * 20)]


def torch():
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 10))
    return torch.no_grad()(lambda: model(torch.ones(32, 256)))


def main(path, kind, seconds, leak=False):
    step, kept, steps = globals()[kind](), [], 0
    Path(path).write_text(json.dumps({"pid": os.getpid()}))
    start, thread_start, end = time.process_time(), time.thread_time(), time.monotonic() + seconds
    while time.monotonic() < end:
        step()
        steps += 1
        if leak:
            kept.append(bytearray(500))
    resident = int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) * 1024
    figures = {"steps": steps, "loop_cpu_seconds": time.process_time() - start, "resident_bytes": resident}
    Path(path).write_text(json.dumps(figures | {"thread_seconds": time.thread_time() - thread_start}))


main(*json.loads(os.environ["LOOP"]))
