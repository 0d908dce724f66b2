"""`stanch bisect`"""

import argparse
import shlex
import signal
import sys
import tempfile
from pathlib import Path

from stanch.cli import statuses
from stanch.cli.outputs import Outputs
from stanch.model.diagnosis import Diagnosis
from stanch.model.errors import StanchError
from stanch.model.records import Run
from stanch.model.releases import Releases
from stanch.recording.writer import Writer
from stanch.reports import releases as report
from stanch.reports.progress import ProgressLine
from stanch.reports.words import printable
from stanch.supervisor.launch.target import default_python
from stanch.trials import workload
from stanch.trials.lab import Lab
from stanch.trials.plan import WorkloadError
from stanch.trials.releases.bisection import Bisection
from stanch.trials.releases.index import Index
from stanch.trials.session import Caps


def main(options: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    outputs = Outputs(options)
    with tempfile.TemporaryDirectory(prefix="stanch-") as name, ProgressLine(sys.stderr) as line:
        folder = Path(name)
        subject = workload.from_file(options.workload, options.inputs, folder, options.python or Path(default_python()))
        try:
            index = Index(options.package, subject.python.command, folder)
            index.require_reach()
            writer = Writer(
                None, Run(subject.name, shlex.join(["stanch", "bisect", "--package", index.package, subject.name]))
            )
            lab = Lab(subject, writer, Caps(options.max_seconds, options.max_memory), line.show)
            bisection = Bisection(lab, index, folder)
        except KeyboardInterrupt:
            raise StanchError("interrupted before any release was judged") from None
        except WorkloadError as error:
            print(*map(printable, error.output.splitlines()), sep="\n", file=sys.stderr)
            raise
        releases, diagnosis = bisection.run(), bisection.diagnosis
    outputs.write(
        lambda _: report.render_json(diagnosis, releases), lambda: report.show(diagnosis, releases, sys.stdout)
    )
    return _status(diagnosis, releases)


def _status(diagnosis: Diagnosis, releases: Releases) -> int:
    growing = sum(tried.result == "grows" for tried in releases.tried)
    if releases.fixed_in or releases.brought_in:
        return 0
    if releases.is_interrupted or diagnosis.verdict == "inconclusive" or growing == 1:
        return statuses.UNDECIDED
    return statuses.FOUND if growing else 0
