"""Build a heap, and print what reading its blocks costs: `ledger.py spacy|blocks|arrays AMOUNT`."""

import itertools
import marshal
import os
import signal
import subprocess
import sys
import tempfile

from stanch.probe.heap.capture import capture

READER = """
import marshal, sys, time
from stanch.ledger import accounts
from stanch.model.ledger import Census
pid, cpu, clock = int(sys.argv[1]), time.process_time(), time.monotonic()
accounts.take(pid, pid, f"/proc/{pid}/smaps", Census(*marshal.loads(sys.stdin.buffer.read())))
most = next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)
print(f"{time.process_time() - cpu:.2f} s of CPU, {time.monotonic() - clock:.2f} s, {most / 1e3:.0f} MB")
"""


def build(kind, amount):
    if kind == "blocks":
        return [bytearray(40) for _ in range(amount // 2)]
    if kind == "arrays":
        import numpy

        return [numpy.ones(12_500_000) for _ in range(10 * amount)]
    import spacy

    from stanch.inputs import texts

    nlp = spacy.blank("xx")
    for text in itertools.islice(texts(words=100, letters=10), amount):
        nlp(text)
    return nlp


def read(census):
    from stanch.supervisor.evidence.subprocesses import SETTINGS

    with tempfile.TemporaryFile() as file:
        marshal.dump(census, file)
        file.seek(0)
        subprocess.run([sys.executable, "-c", READER, str(frozen)], stdin=file, env=os.environ | SETTINGS, check=False)
    os.kill(frozen, signal.SIGKILL)
    os._exit(0)


state = build(sys.argv[1], int(sys.argv[2]))
if not (frozen := os.fork()):
    signal.pause()
capture([], read)
