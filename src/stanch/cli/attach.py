"""`stanch attach`"""

import argparse
import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import replace

import psutil
from rich.console import Console
from rich.live import Live

from stanch.analysis.verdict import diagnose
from stanch.cli import failures
from stanch.cli.outputs import Outputs
from stanch.cli.statuses import exit_status
from stanch.model.diagnosis import ALARMS, Diagnosis
from stanch.model.errors import StanchError
from stanch.model.records import Recording, Run
from stanch.reports import terminal
from stanch.supervisor.evidence.investigator import Depth
from stanch.supervisor.inject import NotPythonError
from stanch.supervisor.remote import Remote
from stanch.supervisor.system import outside, rights
from stanch.supervisor.tree import Supervisor
from stanch.supervisor.watcher import Watcher
from stanch.supervisor.workers import Workers

_LOOK_SECONDS = 1.0
_LEAST_SECONDS = 5.0
_UNATTENDED_SECONDS = 30.0
_PATIENCE_SECONDS = 5.0  # A longer silence looks like a hang.


def main(options: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        process = psutil.Process(options.pid)
        lineage = [process.pid, *(parent.pid for parent in process.parents())]
        name = outside.of(process.pid).name() or "python"
    except (psutil.NoSuchProcess, ValueError, OverflowError):
        raise StanchError(f"there is no process {options.pid}") from None
    except (psutil.AccessDenied, PermissionError):
        raise StanchError(f"no right to read process {options.pid}. {rights.to_trace(options.pid)}") from None
    outputs = Outputs(options)
    # A supervisor that also watches this very command is not the other process's own.
    visit = Remote.to([pid for pid in lineage if pid == process.pid or pid not in _own_lineage()])
    recording = _join(visit, options, outputs) if visit else _supervise(name, options, outputs)
    diagnosis = diagnose(recording)
    outputs.deliver(diagnosis, recording, sys.stdout)
    return exit_status(diagnosis, options.fail_on)


def _own_lineage() -> list[int]:
    return [parent.pid for parent in psutil.Process(os.getpid()).parents()]


def _join(visit: Remote, options: argparse.Namespace, outputs: Outputs) -> Recording:
    try:
        with visit:
            visit.look_now(options.trace)
            _show_live(visit.diagnosis, lambda: True, options.duration, _LEAST_SECONDS * options.trace, has_probe=True)
            recording = visit.recording()
    except (OSError, EOFError):
        raise StanchError(f"process {options.pid} has ended. Its own stanch gives the diagnosis.") from None
    _save(recording, outputs)
    return recording


def _supervise(name: str, options: argparse.Namespace, outputs: Outputs) -> Recording:
    writer = outputs.start_recording(Run(name, "stanch attach PID"))
    supervisor = Supervisor(writer, Depth(windows=math.inf if options.trace else 0))
    workers = Workers(options.pid, options.trace)
    try:
        watchers = supervisor.attach(options.pid)
        workers.refresh()
        if options.inject:
            with contextlib.suppress(KeyboardInterrupt):
                _inject(supervisor, watchers, workers, options.pid)

        def goes_on() -> bool:
            workers.refresh()
            return supervisor.is_watching()

        def look() -> Diagnosis:
            return diagnose(workers.add_to(writer.recording()))

        _show_live(look, goes_on, options.duration, _LEAST_SECONDS, has_probe=options.inject or workers.are_found)
        workers.refresh(at_once=True)
    except StanchError:
        writer.discard()
        raise
    finally:
        workers.close()
        end_seconds = supervisor.now()
        _finish(supervisor)
        writer.close()
    recording = workers.add_to(_until(end_seconds, writer.recording()))
    if recording != writer.recording():
        writer.discard()
        _save(recording, outputs)
    return recording


def _finish(supervisor: Supervisor) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: supervisor.evidence.abandon())
    patience = threading.Timer(
        _PATIENCE_SECONDS, failures.say, ["still reading the last snapshots. Ctrl-C skips them."]
    )
    patience.start()
    try:
        supervisor.finish()
    finally:
        patience.cancel()


def _until(end_seconds: float, recording: Recording) -> Recording:
    """Leave out what was metered while the last snapshots were read. The load may have been taken off by then."""
    histories = [
        replace(history, samples=tuple(sample for sample in history.samples if sample.seconds <= end_seconds))
        for history in recording.histories
    ]
    return Recording(recording.run, tuple(histories))


def _save(recording: Recording, outputs: Outputs) -> None:
    writer = outputs.start_recording(recording.run)
    writer.add_all(recording.histories)
    writer.close()


def _inject(supervisor: Supervisor, watchers: dict[int, Watcher], workers: Workers, root: int) -> None:
    refusals = supervisor.injector.inject_all(watchers, workers.has_supervisor)
    if len(refusals) == len(watchers):
        pid = next((pid for pid, refusal in refusals.items() if not isinstance(refusal, NotPythonError)), root)
        reason = refusals.get(pid, "it has ended")
        raise StanchError(
            f"cannot inject into process {pid}: {str(reason).rstrip('.')}. "
            "Leave out --inject to read it from outside, or start it with `stanch run`."
        )


def _show_live(
    look: Callable[[], Diagnosis],
    goes_on: Callable[[], bool],
    duration: float | None,
    least_seconds: float,
    has_probe: bool,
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
                if stops_itself and now - start >= least_seconds and _is_established(diagnosis, has_probe):
                    return
                if console.is_terminal:
                    live.update(terminal.live_screen(diagnosis, console.encoding), refresh=True)
            time.sleep(max(0.0, min(max(_LOOK_SECONDS, 10 * (time.monotonic() - now)), end - time.monotonic())))


def _is_established(diagnosis: Diagnosis, has_probe: bool) -> bool:
    """A probe's snapshots, which name the holder, may come well after the growth is plain."""
    return diagnosis.verdict in ALARMS and (not has_probe or diagnosis.findings[0].holder is not None)
