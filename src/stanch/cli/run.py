"""`stanch run`"""

import argparse
import contextlib
import re
import shlex
import subprocess
import sys
import threading
from dataclasses import replace

from stanch.cli.outputs import Outputs
from stanch.cli.statuses import exit_status
from stanch.integrations.announcer import announce_leak
from stanch.model.errors import StanchError
from stanch.model.records import Run
from stanch.supervisor.evidence.investigator import Depth
from stanch.supervisor.launch import signals, target
from stanch.supervisor.tree import Supervisor

_PATIENCE_SECONDS = 5.0


def main(options: argparse.Namespace) -> int:
    words = options.target if options.module is None else ["-m", *options.module, *options.target]
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise StanchError("name a script, a command, or a module with -m")
    if options.step and not re.fullmatch(r"[\w.-]+:[\w.]+", options.step):
        raise StanchError(f"--step takes MODULE:FUNCTION, such as serve:handle, not {options.step}")
    program = target.resolve(words)
    outputs = Outputs(options)
    command = "stanch run -m" if words[0] == "-m" else "stanch run"
    writer = outputs.start_recording(Run(program.name, f"{command} {shlex.quote(program.name)}"))
    relay = signals.Relay()
    supervisor = Supervisor(writer, Depth())
    ended = threading.Event()
    try:
        process = subprocess.Popen(program.command, env=supervisor.environment(options.step), close_fds=False)
        supervisor.start(process.pid)
        threading.Thread(target=announce_leak, args=(writer, ended), daemon=True).start()
        relay.pass_to(process)
        # Loaded while the program starts, and not before or after.
        from stanch.analysis.verdict import diagnose
        from stanch.reports import terminal  # noqa: F401

        status = process.wait()
        supervisor.note_exit(status)
    except OSError as error:
        writer.discard()
        raise StanchError(f"cannot start {words[0]}: {error.strerror}") from None
    finally:
        ended.set()
        relay.close(supervisor.evidence.abandon)
        patience = threading.Timer(_PATIENCE_SECONDS, _say_why_waiting)
        patience.start()
        supervisor.finish()
        patience.cancel()
        writer.close()

    diagnosis = diagnose(writer.recording())
    if options.step and not diagnosis.steps:
        note = f"Steps: no call of {options.step} was seen. It must be a Python function, and not an async generator."
        diagnosis = replace(diagnosis, unseen=(*diagnosis.unseen, note))
    outputs.deliver(diagnosis, writer.recording(), sys.stderr)
    return signals.exit_like(status) or exit_status(diagnosis, options.fail_on)


def _say_why_waiting() -> None:
    with contextlib.suppress(OSError):
        print("stanch: still reading the last snapshots and traces. Ctrl-C skips them.", file=sys.stderr)
