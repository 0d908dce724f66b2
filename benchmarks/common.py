import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

PROGRAMS = Path(__file__).resolve().with_name("programs")
PYTHON = [sys.executable]
STANCH = [sys.executable, "-m", "stanch"]


@dataclass
class Finished:
    stdout: str
    cpu_seconds: float
    """Of the process and of all the children that it waited for."""
    seconds: float


def loop_environment(kind, seconds, leak=False, path="loop.json"):
    return os.environ | {"LOOP": json.dumps([str(path), kind, seconds, leak])}


def start(command, env=None):
    words = list(map(str, command))
    process = subprocess.Popen(words, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    process.started = time.monotonic()
    return process


def finish(process):
    stdout = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1) or (process.returncode and "check" not in process.args):
        raise RuntimeError(f"{process.args} ended with {process.returncode}")
    return Finished(stdout, usage.ru_utime + usage.ru_stime, time.monotonic() - process.started)


def run(command, env=None):
    return finish(start(command, env))


def diagnosis(path="diagnosis.json"):
    return json.loads(Path(path).read_text())


def show(label, text):
    print(f"  {label:44}{text}", flush=True)
