"""`stanch report`"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from stanch.analysis.trials.experiments import diagnose
from stanch.cli.outputs import Outputs
from stanch.cli.statuses import exit_status
from stanch.model.errors import StanchError
from stanch.model.records import Recording
from stanch.recording.reader import read
from stanch.reports import explanation, words


def main(options: argparse.Namespace) -> int:
    outputs = Outputs(options)
    recording = _combine({path: read(path) for path in options.recordings})
    diagnosis = diagnose(recording)
    outputs.deliver(diagnosis, recording, sys.stdout)
    if options.explain:
        print("", *(words.for_encoding(line, sys.stdout.encoding) for line in explanation.lines(diagnosis)), sep="\n")
    return exit_status(diagnosis, options.fail_on)


def _combine(recordings: dict[Path, Recording]) -> Recording:
    """Treat several recordings, such as one per node, as one tree whose processes are named after their files."""
    first, *others = recordings.values()
    if not others:
        return first
    if any(recording.run.trials for recording in recordings.values()):
        raise StanchError("a recording of `stanch check` is reported on its own")
    histories = [
        replace(history, process=replace(history.process, name=f"{history.process.name} in {path.name}"))
        for path, recording in recordings.items()
        for history in recording.histories
    ]
    return Recording(first.run, tuple(histories))
