"""The files that a command writes. They are checked before any work is done."""

import argparse
import contextlib
import itertools
import os
import shlex
import sys
from pathlib import Path
from typing import TextIO

from stanch.model.diagnosis import Diagnosis
from stanch.model.errors import StanchError
from stanch.model.records import Run
from stanch.recording.writer import Writer

_SQLITE_HEADER = b"SQLite format 3\0"


class Outputs:
    def __init__(self, options: argparse.Namespace) -> None:
        self._json: Path | None = options.json
        self._recording: Path | None = getattr(options, "output", None)
        self._writer: Writer | None = None
        if self._json:
            _check_writable(self._json)
            if self._recording and self._json.resolve() == self._recording.resolve():
                raise StanchError("--json and --output name the same file")

    def start_recording(self, program: str) -> Writer:
        if self._recording is None:
            names = (f"stanch-{Path(program).stem}{f'-{number}' * (number > 1)}.db" for number in itertools.count(1))
            self._recording = next(Path(name) for name in names if not os.path.lexists(name))
        self._writer = Writer(self._recording, Run(program))
        return self._writer

    def discard_recording(self) -> None:
        if self._writer and self._recording:
            self._recording.unlink()

    def deliver(self, diagnosis: Diagnosis, stream: TextIO) -> None:
        from stanch.reports import json_report, terminal

        footer = None
        if self._writer and self._writer.failure:
            footer = f"The recording {self._recording} is incomplete: {self._writer.failure}"
        elif self._writer:
            footer = f"To see this again: stanch report {shlex.quote(str(self._recording))}"
        try:
            if self._json:
                self._json.write_text(json_report.render(diagnosis), encoding="utf-8")
        except OSError as error:
            print(f"stanch: cannot write {self._json}: {error.strerror}", file=sys.stderr)
        with contextlib.suppress(OSError):  # The terminal has gone, and the recording remains.
            terminal.show(diagnosis, stream, footer)


def _check_writable(path: Path) -> None:
    existed = os.path.lexists(path)
    try:
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER:
                    raise StanchError(f"{path} is a recording or a database, and will not be replaced by a report")
        if not path.is_fifo():
            path.open("ab").close()
    except OSError as error:
        raise StanchError(f"cannot write {path}: {error.strerror}") from None
    if not existed:
        path.unlink()
