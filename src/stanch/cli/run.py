"""`stanch run`"""

import argparse
import re
import subprocess
import sys
import threading
from dataclasses import replace

from stanch.cli.outputs import Outputs
from stanch.model.diagnosis import ALARMS
from stanch.model.errors import StanchError
from stanch.recording.writer import Writer
from stanch.supervisor import signals, target
from stanch.supervisor.investigator import Depth
from stanch.supervisor.tree import Supervisor

_FIRST_LOOK_SECONDS = 8.0
_LOOK_GAP_SECONDS = 2.0
_LOOK_GAP_GROWTH = 1.25
_LONGEST_LOOK_GAP_SECONDS = 120.0


def main(options: argparse.Namespace) -> int:
    words = options.target if options.module is None else ["-m", *options.module, *options.target]
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise StanchError("name a script, a command, or a module with -m")
    if options.step and not re.fullmatch(r"[\w.-]+:[\w.]+", options.step):
        raise StanchError(f"--step takes MODULE:FUNCTION, such as serve:handle, not {options.step}")
    program = target.resolve(words)
    outputs = Outputs(options)
    writer = outputs.start_recording(program.name)
    relay = signals.Relay()
    supervisor = Supervisor(writer, Depth())
    ended = threading.Event()
    try:
        process = subprocess.Popen(program.command, env=supervisor.environment(options.step), close_fds=False)
        supervisor.start(process.pid)
        threading.Thread(target=_announce_leak, args=(writer, ended), daemon=True).start()
        status = relay.wait(process)
        supervisor.note_exit(status)
    except OSError as error:
        writer.close()
        outputs.discard_recording()
        raise StanchError(f"cannot start {words[0]}: {error.strerror}") from None
    finally:
        ended.set()
        relay.close(supervisor.evidence.abandon)
        supervisor.finish()
        writer.close()

    from stanch.analysis.verdict import diagnose

    diagnosis = diagnose(writer.recording())
    if options.step and not diagnosis.steps:
        note = f"Steps: no call of {options.step} was seen. It must be a Python function, and not an async generator."
        diagnosis = replace(diagnosis, unseen=(*diagnosis.unseen, note))
    outputs.deliver(diagnosis, sys.stderr)
    return signals.exit_like(status)


def _announce_leak(writer: Writer, ended: threading.Event) -> None:
    """Speak once, when two looks in a row find a leak."""
    if ended.wait(_FIRST_LOOK_SECONDS - _LOOK_GAP_SECONDS):
        return
    from stanch.analysis.verdict import diagnose
    from stanch.reports.notice import announce

    gap_seconds, was_alarm = _LOOK_GAP_SECONDS, False
    while not ended.wait(_LOOK_GAP_SECONDS if was_alarm else gap_seconds):
        gap_seconds = min(gap_seconds * _LOOK_GAP_GROWTH, _LONGEST_LOOK_GAP_SECONDS)
        diagnosis = diagnose(writer.recording())
        is_alarm = diagnosis.verdict in ALARMS
        if is_alarm and was_alarm and not ended.is_set() and announce(diagnosis):
            return
        was_alarm = is_alarm
