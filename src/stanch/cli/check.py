"""`stanch check`"""

import argparse
import shlex
import signal
import sys
import tempfile
from pathlib import Path

from stanch.cli.outputs import Outputs
from stanch.model.debug import describe_failure
from stanch.model.diagnosis import ALARMS
from stanch.model.errors import StanchError
from stanch.model.records import Run
from stanch.reports.progress import ProgressLine
from stanch.reports.words import printable
from stanch.trials import plan, workload
from stanch.trials.lab import Lab
from stanch.trials.session import Caps

_STATUSES = dict.fromkeys(ALARMS, 1) | {"inconclusive": 3}


def main(options: argparse.Namespace) -> int:
    try:
        return _check(options)
    except StanchError:
        raise
    except Exception as error:  # Left to Python, it would give the status that means "leak".
        raise StanchError(f"{describe_failure(error)}. This is a bug in stanch, and no verdict.") from error


def _check(options: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="stanch-") as folder:
        subject = workload.from_file(options.workload, options.inputs, Path(folder), options.python)
        inputs = ["--inputs", options.inputs.name] if options.inputs else []
        outputs = Outputs(options)
        writer = outputs.start_recording(Run(subject.name, shlex.join(["stanch", "check", *inputs, subject.name])))
        try:
            with ProgressLine(sys.stderr) as line:
                diagnosis = plan.check(Lab(subject, writer, Caps(options.max_seconds, options.max_memory), line.show))
        except KeyboardInterrupt:
            diagnosis = plan.interrupted(writer.recording())
        except StanchError as error:
            for text in getattr(error, "output", "").splitlines():
                print(printable(text), file=sys.stderr)
            writer.discard()
            raise
    writer.close()
    outputs.deliver(diagnosis, writer.recording(), sys.stdout)
    return _STATUSES.get(diagnosis.verdict, 0)
