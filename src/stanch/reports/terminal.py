"""One screen, with the answer first."""

from typing import TextIO

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from stanch.model.diagnosis import ALARMS, Diagnosis
from stanch.reports import words

_FULL_FINDINGS = 2
_PIPE_WIDTH = 200  # A holder that is not wrapped can be searched for in a log.
_PLAIN = str.maketrans({"→": "->", "⇄": "<->", "…": "...", "±": "+/-", "✓": "+", "✗": "x"})


def show(diagnosis: Diagnosis, stream: TextIO, footer: str | None = None) -> None:
    console = Console(file=stream, width=None if stream.isatty() else _PIPE_WIDTH, highlight=False)
    is_unicode = console.encoding.startswith("utf")

    def text(value: str, style: str = "") -> Text:
        value = words.printable(value)
        return Text(
            value if is_unicode else value.translate(_PLAIN).encode("ascii", "backslashreplace").decode(), style
        )

    def verdict(name: str) -> Text:
        return text(name.upper(), "bold red" if name in ALARMS else "bold green" if name == "steady" else "bold yellow")

    def rows(entries: list[tuple[str, list[str]]]) -> None:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="dim", min_width=10, no_wrap=True)
        table.add_column(overflow="fold")
        for title, lines in entries:
            table.add_row(title, Text("\n").join(text(line, "bold" * (title == "Held by")) for line in lines))
        for line in console.render_lines(Padding(table, (0, 0, 0, 2)), pad=False):
            row = Text.assemble(*((segment.text, segment.style or "") for segment in line))
            row.rstrip()
            console.print(row)

    sparkline = words.sparkline(diagnosis.curve_bytes) * is_unicode
    console.print()
    console.print(verdict(diagnosis.verdict) + text(f"  {words.headline(diagnosis)}  {sparkline}".rstrip()))
    if ending := words.ending(diagnosis):
        console.print(text(ending))
    for rank, finding in enumerate(diagnosis.findings):
        console.print()
        if rank or diagnosis.verdict == "inconclusive":
            console.print(text("Also ") + verdict(finding.kind) + text("  " + words.amount(finding)))
        entries = words.details(finding, diagnosis)
        rows(entries if rank < _FULL_FINDINGS else [entry for entry in entries if entry[0] in ("Process", "Held by")])
    if diagnosis.unseen:
        console.print()
        rows([("Not seen", list(diagnosis.unseen))])
    if footer:
        console.print()
        console.print(text(footer, "dim"), soft_wrap=True)
