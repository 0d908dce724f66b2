"""loop.py KIND SECONDS [leak]: work for so long, and print what that took."""

import json
import sys
import time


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


def main(kind, seconds, leak=False):
    step, kept, steps = globals()[kind](), [], 0
    end = time.monotonic() + float(seconds)
    while time.monotonic() < end:
        step()
        steps += 1
        if leak:
            kept.append(bytearray(500))
    with open("/proc/self/status") as status:
        resident = int(status.read().partition("VmRSS:")[2].split()[0]) * 1024
    print(json.dumps({"steps": steps, "cpu_seconds": time.process_time(), "resident_bytes": resident}))


main(*sys.argv[1:])
