import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import jsonschema
import pytest
from hypothesis import settings

import stanch.reports

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SCHEMA = json.loads(Path(stanch.reports.__file__).with_name("diagnosis.schema.json").read_text(encoding="utf-8"))
STANCH = [sys.executable, "-m", "stanch"]
TIMEOUT_SECONDS = 150


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    diagnosis: dict | None

    @property
    def verdict(self):
        assert self.diagnosis, self.stderr
        return self.diagnosis["verdict"]

    @property
    def finding(self):
        assert self.diagnosis, self.stderr
        assert self.diagnosis["findings"], self.stderr
        return self.diagnosis["findings"][0]


class Lab:
    """A folder in which to run programs, alone or under stanch. All that they start is ended afterwards."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.traces = False
        for helper in Path(__file__).with_name("programs").glob("*.py"):
            shutil.copy(helper, folder)

    def write(self, source, name="program.py"):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(source), encoding="utf-8")
        return name

    def start(self, command, env=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            encoding="utf-8",
            start_new_session=True,
            **pipes | options,
        )
        self.processes.append(process)
        return process

    def start_stanch(self, subcommand, *words, **options):
        words = ("--trace", *words) if subcommand == "run" and self.traces else words
        recording = ["--output", "recording.db"] * (subcommand != "report")
        return self.start([*STANCH, subcommand, "--json", "diagnosis.json", *recording, *words], **options)

    def finish(self, process, stdin=""):
        stdout, stderr = process.communicate(stdin, timeout=TIMEOUT_SECONDS)
        path = self.folder / "diagnosis.json"
        diagnosis = json.loads(path.read_text()) if path.exists() else None
        if diagnosis:
            jsonschema.validate(diagnosis, SCHEMA)
            path.unlink()
        return Result(process.returncode, stdout, stderr, diagnosis)

    def stanch(self, *words, stdin="", **options):
        return self.finish(self.start_stanch(*words, **options), stdin)

    def run(self, source, *arguments, **options):
        return self.stanch("run", self.write(source), *arguments, **options)

    def alone(self, source, *arguments, stdin="", **options):
        return self.finish(self.start([sys.executable, self.write(source), *arguments], **options), stdin)

    def report(self):
        return self.stanch("report", "recording.db")


@pytest.fixture
def lab(tmp_path, request):
    lab = Lab(tmp_path)
    lab.traces = bool(request.node.get_closest_marker("traces"))
    yield lab
    for process in lab.processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(ValueError), process:
            pass
