"""`stanch attach`"""

import argparse
import contextlib
import math
import os
import signal
import sys
import time
from collections.abc import Callable

import psutil
from rich.console import Console
from rich.live import Live

from stanch.analysis.verdict import diagnose
from stanch.cli.outputs import Outputs
from stanch.model.diagnosis import ALARMS, Diagnosis
from stanch.model.errors import StanchError
from stanch.model.records import Recording, Run
from stanch.reports import terminal
from stanch.supervisor import inject
from stanch.supervisor.evidence.investigator import Depth
from stanch.supervisor.remote import Remote
from stanch.supervisor.system import outside
from stanch.supervisor.tree import Supervisor

_LOOK_SECONDS = 1.0
_LEAST_SECONDS = 5.0
_UNATTENDED_SECONDS = 30.0


def main(options: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        process = psutil.Process(options.pid)
        lineage = [process.pid, *(parent.pid for parent in process.parents())]
        name = outside.of(process.pid).name() or "python"
    except (psutil.NoSuchProcess, ValueError, OverflowError):
        raise StanchError(f"there is no process {options.pid}") from None
    except psutil.AccessDenied:
        raise StanchError(f"no right to read process {options.pid}. Run stanch as its user.") from None
    outputs = Outputs(options)
    # A supervisor that also watches this very command is not the other process's own.
    visit = Remote.to([pid for pid in lineage if pid == process.pid or pid not in _own_lineage()])
    recording = _join(visit, options, outputs) if visit else _supervise(name, options, outputs)
    outputs.deliver(diagnose(recording), recording, sys.stdout)
    return 0


def _own_lineage() -> list[int]:
    return [parent.pid for parent in psutil.Process(os.getpid()).parents()]


def _join(visit: Remote, options: argparse.Namespace, outputs: Outputs) -> Recording:
    try:
        with visit:
            visit.look_now(options.trace)
            _show_live(visit.diagnosis, lambda: True, options.duration, least_seconds=_LEAST_SECONDS * options.trace)
            recording = visit.recording()
    except (OSError, EOFError):
        raise StanchError(f"process {options.pid} has ended. Its own stanch gives the diagnosis.") from None
    writer = outputs.start_recording(recording.run)
    writer.add_all(recording.histories)
    writer.close()
    return recording


def _supervise(name: str, options: argparse.Namespace, outputs: Outputs) -> Recording:
    if options.inject:
        inject.require_support()
    writer = outputs.start_recording(Run(name, "stanch attach PID"))
    supervisor = Supervisor(writer, Depth(windows=math.inf if options.trace else 0))
    try:
        supervisor.start(options.pid)
        if options.inject:
            inject.inject(options.pid, supervisor)
            for child in psutil.Process(options.pid).children(recursive=True):
                with contextlib.suppress(StanchError):  # It may be no Python, and is then metered from outside.
                    inject.inject(child.pid, supervisor)
        _show_live(lambda: diagnose(writer.recording()), supervisor.is_watching, options.duration, _LEAST_SECONDS)
    except StanchError:
        writer.discard()
        raise
    finally:
        supervisor.finish()
        writer.close()
    return writer.recording()


def _show_live(
    look: Callable[[], Diagnosis], goes_on: Callable[[], bool], duration: float | None, least_seconds: float
) -> None:
    """At a terminal, go on until Ctrl-C. In a script, stop once a leak is established, or after half a minute."""
    console = Console()
    stops_itself = duration is None and not console.is_terminal
    start = time.monotonic()
    end = start + (duration or (_UNATTENDED_SECONDS if stops_itself else math.inf))
    with contextlib.suppress(KeyboardInterrupt), Live(console=console, transient=True, auto_refresh=False) as live:
        while goes_on() and (now := time.monotonic()) < end:
            if console.is_terminal or stops_itself:
                diagnosis = look()
                if stops_itself and diagnosis.verdict in ALARMS and now - start >= least_seconds:
                    return
                if console.is_terminal:
                    live.update(terminal.live_screen(diagnosis, console.encoding), refresh=True)
            time.sleep(max(0.0, min(max(_LOOK_SECONDS, 10 * (time.monotonic() - now)), end - time.monotonic())))
