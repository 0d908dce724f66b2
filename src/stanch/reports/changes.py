"""`stanch compare`'s answer, in each format."""

import json
from typing import TextIO

from rich.console import Console
from rich.text import Text

from stanch.model.changes import Change, Changes, Growth, Per, Summary, is_counted
from stanch.reports import words
from stanch.reports.markdown import _code, _text

SCHEMA_VERSION = 1
_HEADLINES = {
    "worse": "AFTER has a new or faster leak.",
    "undecided": "The recordings cannot tell whether AFTER leaks less, as much or more.",
    "better": "A leak is gone or slower, and none is new or faster.",
    "same": "No leak is new, faster, slower or gone.",
}
_STYLES = {"worse": "bold red", "better": "bold green", "same": "bold", "undecided": "bold yellow"}

Row = tuple[str, str, str, str]
"""A title, a name from the program, the figures, and a remark."""


def headline(changes: Changes) -> str:
    remains = changes.outcome in ("better", "same") and any(leak.direction != "fixed" for leak in changes.leaks)
    return _HEADLINES[changes.outcome] + " AFTER still leaks." * remains


def rows(changes: Changes) -> list[Row]:
    before, after = changes.before, changes.after
    found = [
        (
            leak.direction.capitalize(),
            leak.holder or f"unknown holder ({leak.layer})",
            f"{_growth(leak.before, leak, changes.per)} → {_growth(leak.after, leak, changes.per)}",
            leak.reason or "",
        )
        for leak in changes.leaks
    ]
    found.append(("Verdict", "", f"{_verdict(before)} → {_verdict(after)}", ""))
    found.append(("Peak", "", f"{_size(before.peak_bytes, 'unknown')} → {_size(after.peak_bytes, 'unknown')}", ""))
    for account in changes.accounts:
        sizes = (_size(size, "not listed") for size in (account.before_bytes, account.after_bytes))
        found.append(("Account", account.holder, " → ".join(sizes), "on a device" * account.is_on_device))
    return found


def show(changes: Changes, stream: TextIO) -> None:
    console = Console(file=stream, highlight=False, soft_wrap=True, force_jupyter=False)
    console.print(
        Text.assemble((changes.outcome.upper(), _STYLES[changes.outcome]), "  ", headline(changes)), "", sep="\n"
    )
    for title, name, figures, remark in [*rows(changes), *(("Not seen", "", note, "") for note in changes.unseen)]:
        name, rest = (
            words.for_encoding(words.printable(text), console.encoding)
            for text in (name and name + ": ", figures + (remark and f" ({remark})"))
        )
        console.print(Text.assemble((f"  {title:10}", "dim"), (name, "bold"), rest))


def render(changes: Changes, form: str) -> str:
    if form == "json":
        return json.dumps({"schema_version": SCHEMA_VERSION, **vars(changes)}, default=vars, indent=2) + "\n"
    if form == "html":
        from stanch.reports.html import _environment

        page = _environment().get_template("changes.html")
        return page.render(changes=changes, headline=headline(changes), rows=rows(changes))
    lines = [f"## Memory of {_code(changes.after.program)}: {changes.outcome}", "", headline(changes), ""]
    for title, name, figures, remark in rows(changes):
        text = _text(figures + (f" ({remark})" if remark else ""))
        lines.append(f"- **{title}:** " + (f"{_code(name)}: " if name else "") + text)
    if changes.unseen:
        lines += ["", "### Not seen", "", *(f"- {_text(note)}" for note in changes.unseen)]
    return "\n".join(lines) + "\n"


def _growth(growth: Growth, leak: Change, per: Per) -> str:
    def amount(value: float) -> str:
        number = f"{value:.3g} {leak.layer}" if is_counted(leak.layer) else words.size(value)
        return number + ("/s" if per == "second" else " per step")

    if growth.rate is not None:
        return amount(growth.rate) + (
            f" (±{amount((growth.interval[1] - growth.interval[0]) / 2)})" if growth.interval else ""
        )
    if growth.kind:
        return growth.kind
    return "unknown" if growth.at_most is None else f"none (under {amount(growth.at_most)})"


def _verdict(summary: Summary) -> str:
    return f"{summary.verdict} in {f'{summary.steps:,} steps' if summary.steps else words.duration(summary.seconds)}"


def _size(size_bytes: float | None, otherwise: str) -> str:
    return otherwise if size_bytes is None else words.size(size_bytes)
