"""One screen, with the answer first."""

import io
from collections.abc import Iterator
from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stanch.model.diagnosis import ALARMS, Diagnosis
from stanch.reports import words

_FULL_FINDINGS = 2
_PIPE_WIDTH = 200  # A holder that is not wrapped can be searched for in a log.


def show(diagnosis: Diagnosis, stream: TextIO, footer: str | None = None) -> None:
    console = Console(file=stream, width=None if stream.isatty() else _PIPE_WIDTH, highlight=False, force_jupyter=False)
    console.print()
    for line in console.render_lines(screen(diagnosis, console.encoding), pad=False):
        row = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        row.rstrip()
        console.print(row)
    if footer:
        console.print()
        console.print(_text(footer, console.encoding, "dim"), soft_wrap=True)


def as_text(diagnosis: Diagnosis) -> str:
    stream = io.StringIO()
    show(diagnosis, stream)
    return stream.getvalue().strip("\n")


def screen(diagnosis: Diagnosis, encoding: str) -> Group:
    return Group(*_parts(diagnosis, encoding))


def live_screen(diagnosis: Diagnosis, encoding: str) -> Group:
    status = f"Watching {diagnosis.program} for {words.duration(diagnosis.seconds)}"
    status += f", at {words.size(diagnosis.curve_bytes[-1])}" if diagnosis.curve_bytes else ""
    return Group(_text(status + ". Ctrl-C ends it.", encoding, "dim"), "", screen(diagnosis, encoding))


def _parts(diagnosis: Diagnosis, encoding: str) -> Iterator[RenderableType]:
    sparkline = words.sparkline(diagnosis.curve_bytes) if encoding.startswith("utf") else ""
    yield _verdict(diagnosis.verdict) + _text(
        f"  {words.headline(diagnosis)}  {sparkline}  {words.sizes(diagnosis)}", encoding
    )
    if ending := words.ending(diagnosis):
        yield _text(ending, encoding)
    for rank, finding in enumerate(diagnosis.findings):
        yield ""
        if rank or diagnosis.verdict == "inconclusive":
            yield Text("Also ") + _verdict(finding.kind) + _text("  " + words.amount(finding), encoding)
        entries = words.details(finding, diagnosis)
        yield _rows(
            entries if rank < _FULL_FINDINGS else [e for e in entries if e[0] in ("Process", "Held by")], encoding
        )
    if diagnosis.remedies:
        yield ""
        yield from _remedies(diagnosis, encoding)
    if diagnosis.hazards:
        yield ""
        yield _rows([("Hazard", words.hazards(diagnosis))], encoding)
    if rows := words.memory_rows(diagnosis):
        yield ""
        yield _rows(rows, encoding)
    if diagnosis.unseen:
        yield ""
        yield _rows([("Not seen", list(diagnosis.unseen))], encoding)


def _remedies(diagnosis: Diagnosis, encoding: str) -> Iterator[RenderableType]:
    table = Table.grid(padding=(0, 3))
    table.add_row("Fixes tried", "per step", "speed", style="dim")
    for remedy in diagnosis.remedies:
        style = "green" if remedy.cured else ""
        table.add_row(*(_text(cell, encoding, style) for cell in words.remedy_cells(remedy)))
    table.add_row(*words.unchanged_cells(diagnosis), style="dim")
    yield Padding(table, (0, 0, 0, 2))
    best = diagnosis.remedies[0]
    if best.cured and best.change != best.summary:
        yield ""
        yield Text("  The first, as it was added to the end of the workload:", "dim")
        yield from (_text("    " + line, encoding) for line in best.change.splitlines())


def _rows(entries: list[tuple[str, list[str]]], encoding: str) -> Padding:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", min_width=10, no_wrap=True)
    table.add_column(overflow="fold")
    for title, lines in entries:
        style = "bold" if title == "Held by" else ""
        table.add_row(title, Text("\n").join(_text(line, encoding, style) for line in lines))
    return Padding(table, (0, 0, 0, 2))


def _verdict(name: str) -> Text:
    return Text.assemble(
        (name.upper(), "bold red" if name in ALARMS else "bold green" if name == "steady" else "bold yellow")
    )


def _text(value: str, encoding: str, style: str = "") -> Text:
    return Text(words.for_encoding(words.printable(value), encoding), style)
