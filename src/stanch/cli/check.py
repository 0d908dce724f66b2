"""`stanch check`"""

import argparse
import contextlib
import shlex
import signal
import sys
import tempfile
from pathlib import Path

from stanch.cli import failures, statuses
from stanch.cli.outputs import Outputs
from stanch.model.diagnosis import ALARMS
from stanch.model.errors import StanchError
from stanch.model.records import Run
from stanch.reports.progress import ProgressLine
from stanch.reports.words import for_encoding, printable
from stanch.trials import packages, plan, workload
from stanch.trials.lab import Lab
from stanch.trials.session import Caps

_STATUSES = dict.fromkeys(ALARMS, statuses.FOUND) | {"inconclusive": statuses.UNDECIDED}


def main(options: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="stanch-") as folder:
        subject = workload.from_file(options.workload, options.inputs, Path(folder), options.python)
        inputs = ["--inputs", options.inputs.name] if options.inputs else []
        outputs = Outputs(options)
        writer = outputs.start_recording(Run(subject.name, shlex.join(["stanch", "check", *inputs, subject.name])))
        try:
            with ProgressLine(sys.stderr) as line:
                lab = Lab(subject, writer, Caps(options.max_seconds, options.max_memory), line.show)
                diagnosis = plan.check(lab)
        except KeyboardInterrupt:
            diagnosis = plan.interrupted(writer.recording())
        except StanchError as error:
            for text in getattr(error, "output", "").splitlines():
                print(printable(text), file=sys.stderr)
            writer.discard()
            raise
    writer.close()
    outputs.deliver(diagnosis, writer.recording(), sys.stdout)
    if diagnosis.verdict in ALARMS:
        with failures.survived("It cannot suggest a package to bisect."):
            _suggest_bisect(packages.suspects(lab, diagnosis.findings[0]), options)
    return _STATUSES.get(diagnosis.verdict, 0)


def _suggest_bisect(names: list[str], options: argparse.Namespace) -> None:
    if not names:
        return
    given = [f"--{name}={path}" for name in ("python", "inputs") if (path := getattr(options, name))]
    command = shlex.join(["stanch", "bisect", "--package", names[0], *given, str(options.workload)])
    others = f" (or {', '.join(names[1:])})" if names[1:] else ""
    text = f"To find a release of {names[0]}{others} without this leak: {command}"
    with contextlib.suppress(OSError):  # The terminal has gone.
        print(for_encoding(printable(text), sys.stdout.encoding))
