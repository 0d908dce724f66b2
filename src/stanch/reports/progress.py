"""Show what the trials are doing: in one changing line at a terminal, and a line per event in a log."""

import time
from typing import TextIO

from rich.console import Console
from rich.text import Text

from stanch.model.diagnosis import Progress
from stanch.reports import words


class ProgressLine:
    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream, highlight=False)
        self._status = self._console.status("")
        self._said: set[tuple[str, bool]] = set()
        self._started = time.monotonic()

    def __enter__(self) -> "ProgressLine":
        if self._console.is_terminal:
            self._status.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._status.stop()

    def show(self, progress: Progress) -> None:
        text = progress.title + (f": {progress.steps:,} steps" if progress.steps else "")
        if progress.is_growing:
            text += ", growing" + (
                f" {words.size(progress.bytes_per_step)} per step" if progress.bytes_per_step else ""
            )
        if self._console.is_terminal:
            self._status.update(Text(words.printable(text), "yellow" if progress.is_growing else ""))
        elif self._is_news(progress):
            line = f"[{time.monotonic() - self._started:5.1f} s] {words.printable(text)}"
            self._console.print(Text(words.for_encoding(line, self._console.encoding)), soft_wrap=True)

    def _is_news(self, progress: Progress) -> bool:
        is_news = (progress.title, progress.is_growing) not in self._said
        self._said.add((progress.title, progress.is_growing))
        return is_news
