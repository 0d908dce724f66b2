"""snapshots.py COUNT: take so many snapshots beside busy numpy, torch and tokenizer threads."""

import json
import os
import sys
import threading
import time
from pathlib import Path

import numpy
import tokenizers
import torch

from stanch.model import wire
from stanch.probe import clone, snapshot

matrix, tensor, texts = numpy.random.default_rng(0).random((200, 200)), torch.rand(200, 200), ["some words here"] * 200
tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
tokenizer.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(show_progress=False))
counts = {"finished": 0, "changed results": 0, "longest pause ms": 0}
done = threading.Event()


def repeat(work):
    first = work()
    while not done.wait(0.02):
        counts["changed results"] += any(work() != first for _ in range(5))


works = [
    lambda: (matrix @ matrix).sum(),
    lambda: (tensor @ tensor).sum().item(),
    lambda: [encoding.ids for encoding in tokenizer.encode_batch(texts)],
]
threads = [threading.Thread(target=repeat, args=[work]) for work in works]
for thread in threads:
    thread.start()
# Walking torch's heap takes seconds and happens in the copy, out of the program's reach: only each 50th does it.
walk = snapshot.capture
for number in range(int(sys.argv[1])):
    snapshot.capture = walk if number % 50 == 0 else lambda *_: [list(range(1000)) for _ in range(100)]
    path = os.path.abspath(f"heap{number}")
    Path(path + ".weights").write_bytes(wire.encode(None))  # No supervisor reads the copy's blocks.
    _, pause = snapshot.take(path, 60, os.getpid())
    deadline = time.monotonic() + (30 if number % 50 == 0 else 3)
    while not os.path.exists(path) and time.monotonic() < deadline:
        time.sleep(0.005)
    counts["finished"] += os.path.exists(path)
    counts["longest pause ms"] = max(counts["longest pause ms"], round(pause * 1e3))
    clone.end_all()
done.set()
for thread in threads:
    thread.join()
print(json.dumps(counts))
