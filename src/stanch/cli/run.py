"""`stanch run`. The program starts, and its status passes through, whatever fails in stanch."""

import argparse
import re
import subprocess
import sys

from stanch.cli import failures, statuses
from stanch.model.errors import StanchError
from stanch.supervisor.launch import signals, target

_UNWATCHED = "The program runs unwatched."


def main(options: argparse.Namespace) -> int:
    words = options.target if options.module is None else ["-m", *options.module, *options.target]
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise StanchError("name a script, a command, or a module with -m")
    if options.step and not re.fullmatch(r"[\w.-]+:[\w.]+", options.step):
        raise StanchError(f"--step takes MODULE:FUNCTION, such as serve:handle, not {options.step}")
    program = target.resolve(words)
    relay = signals.Relay()
    watch = None
    try:
        from stanch.cli.supervision import Supervision

        watch = Supervision(options, program)
    except StanchError:
        raise
    except Exception as error:
        failures.own_up(error, _UNWATCHED)
    if program.python not in (None, sys.executable):
        failures.say(f"running it on {program.python}, and not on stanch's own Python")

    try:
        process = subprocess.Popen(program.command, env=watch.environment if watch else None, close_fds=False)
    except OSError as error:
        if watch:
            watch.discard()
        raise StanchError(f"cannot start {words[0]}: {error.strerror}") from None
    relay.pass_to(process)
    if watch:
        with failures.survived(_UNWATCHED):
            watch.start(process.pid)
    status = process.wait()

    # A gate that could not be checked has not been passed.
    gate = statuses.ERROR if options.fail_on else 0
    with failures.survived("There is no diagnosis."):
        relay.close(watch.abandon if watch else lambda: None)
        if watch:
            gate = statuses.exit_status(watch.conclude(status), options.fail_on)
    return signals.exit_like(status) or gate
