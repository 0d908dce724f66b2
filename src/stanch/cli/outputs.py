"""The files that a command writes. They are checked before any work is done."""

import argparse
import contextlib
import itertools
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from stanch.cli import failures
from stanch.model.diagnosis import Diagnosis
from stanch.model.errors import StanchError
from stanch.model.records import Recording, Run
from stanch.recording.writer import Writer

FORMATS = ("json", "html", "markdown", "speedscope")
_SQLITE_HEADER = b"SQLite format 3\0"


class Outputs:
    def __init__(self, options: argparse.Namespace) -> None:
        self._reports: dict[str, Path] = {name: path for name in FORMATS if (path := vars(options).get(name))}
        self._recording: Path | None = getattr(options, "output", None)
        self._writer: Writer | None = None
        paths = [path.resolve() for path in (*self._reports.values(), self._recording) if path]
        if len(set(paths)) < len(paths):
            raise StanchError("two outputs name the same file")
        for path in self._reports.values():
            _check_writable(path)

    def start_recording(self, run: Run) -> Writer:
        if self._recording is None:
            stem = re.sub(r"[^\w.-]+", "-", run.program.removesuffix(".py"))
            names = (f"stanch-{stem}-{n}.db" if n > 1 else f"stanch-{stem}.db" for n in itertools.count(1))
            self._recording = next(Path(name) for name in names if not os.path.lexists(name))
        self._writer = Writer(self._recording, run)
        return self._writer

    def deliver(self, diagnosis: Diagnosis, recording: Recording, stream: TextIO) -> None:
        from stanch.reports import terminal

        footer = None
        if self._writer and self._writer.failure:
            footer = f"The recording {self._recording} is incomplete: {self._writer.failure}"
        elif self._writer:
            footer = f"To see this again: stanch report {shlex.quote(str(self._recording))}"
        self.write(lambda name: _render(name, diagnosis, recording), lambda: terminal.show(diagnosis, stream, footer))

    def write(self, render: Callable[[str], str], show: Callable[[], None]) -> None:
        """Write each file in its format, and show the answer. One that fails does not cost the others."""
        for name, path in self._reports.items():
            with failures.survived(f"{path} was not written."):
                text = render(name)
                try:
                    path.write_text(text, encoding="utf-8", errors="backslashreplace")
                except OSError as error:
                    failures.say(f"cannot write {path}: {error.strerror}")
        with contextlib.suppress(OSError, SystemExit):  # The terminal has gone. On a broken pipe, rich exits with 1.
            show()


def _render(name: str, diagnosis: Diagnosis, recording: Recording) -> str:
    from stanch.reports import json_report, markdown

    if name in ("json", "markdown"):
        return (json_report if name == "json" else markdown).render(diagnosis)  # type: ignore[no-any-return]
    from stanch.analysis.charts import charts_of
    from stanch.reports import html, speedscope

    render = html.page if name == "html" else speedscope.render
    return render(diagnosis, charts_of(recording, diagnosis), recording.run.trials)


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
