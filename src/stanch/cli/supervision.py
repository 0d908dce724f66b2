"""All that `stanch run` does besides running the program."""

import argparse
import shlex
import sys
import threading
from dataclasses import replace

from stanch.cli import failures
from stanch.cli.outputs import Outputs
from stanch.integrations.announcer import announce_leak
from stanch.model.diagnosis import Diagnosis
from stanch.model.records import Run
from stanch.supervisor.evidence.investigator import Depth
from stanch.supervisor.launch.target import Target
from stanch.supervisor.tree import Supervisor

_PATIENCE_SECONDS = 5.0  # A longer silence looks like a hang.
_WHY_WAITING = "still reading the last snapshots and traces. Ctrl-C skips them."


class Supervision:
    def __init__(self, options: argparse.Namespace, program: Target) -> None:
        self._step: str | None = options.step
        self._outputs = Outputs(options)
        command = "stanch run -m" if program.is_module else "stanch run"
        self._writer = self._outputs.start_recording(Run(program.name, f"{command} {shlex.quote(program.name)}"))
        depth = Depth(windows=0) if options.trace is False else Depth(spares_windows=not options.trace)
        self._supervisor = Supervisor(self._writer, depth)
        self._ended = threading.Event()
        self.environment = self._supervisor.environment(self._step)

    def start(self, pid: int) -> None:
        self._supervisor.start(pid)
        threading.Thread(target=announce_leak, args=(self._writer, self._ended), daemon=True).start()
        with failures.survived("The program is still being recorded."):
            # Loaded while the program starts, and not before or after.
            from stanch.analysis import verdict  # noqa: F401
            from stanch.reports import terminal  # noqa: F401

    def abandon(self) -> None:
        self._supervisor.evidence.abandon()

    def discard(self) -> None:
        """Leave nothing behind of a program that did not start."""
        self._supervisor.finish()
        self._writer.discard()

    def conclude(self, status: int) -> Diagnosis:
        self._ended.set()
        patience = threading.Timer(_PATIENCE_SECONDS, failures.say, [_WHY_WAITING])
        patience.start()
        with failures.survived("The last snapshots may be missing."):
            self._supervisor.note_exit(status)
            self._supervisor.finish()
        patience.cancel()
        self._writer.close()

        from stanch.analysis.verdict import diagnose

        diagnosis = diagnose(self._writer.recording())
        if self._step and not diagnosis.steps:
            note = f"Steps: no call of {self._step} was seen. It must be a Python function, and not an async generator."
            diagnosis = replace(diagnosis, unseen=(*diagnosis.unseen, note))
        self._outputs.deliver(diagnosis, self._writer.recording(), sys.stderr)
        return diagnosis
