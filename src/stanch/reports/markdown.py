"""A bug report to paste upstream."""

import re

import stanch
from stanch.model.diagnosis import Diagnosis
from stanch.reports import words


def render(diagnosis: Diagnosis) -> str:
    lines = [
        f"## Memory growth in {_code(diagnosis.program)}: {diagnosis.verdict}",
        "",
        _text(f"{words.headline(diagnosis)} {words.sizes(diagnosis)}".strip()),
    ]
    lines += ["", _text(ending)] if (ending := words.ending(diagnosis)) else []
    for number, finding in enumerate(diagnosis.findings, 1):
        lines += ["", f"### {number}. {finding.kind.capitalize()}: {_text(words.amount(finding))}", ""]
        for title, values in words.details(finding, diagnosis):
            shown = [
                (_text if title in ("Note", "Proof", "Trigger") else _code)(value.removeprefix("→ "))
                for value in values
            ]
            lines += (
                [f"- **{title}:** {shown[0]}"] if len(shown) == 1 else [f"- **{title}:**", *(f"  - {v}" for v in shown)]
            )
    if diagnosis.remedies:
        lines += ["", "### Fixes tried", "", "| Change | Growth per step | Speed |", "|---|---|---|"]
        lines += ["| " + " | ".join(map(_text, words.remedy_cells(remedy))) + " |" for remedy in diagnosis.remedies]
        lines += ["| " + " | ".join(words.unchanged_cells(diagnosis)) + " |"]
        cure = diagnosis.remedies[0]
        lines += ["", "The first, as it was tested:", "", *_block(cure.change, "python")] if cure.cured else []
    if diagnosis.hazards:
        lines += ["", "### Hazards", "", *(f"- {_text(line)}" for line in words.hazards(diagnosis))]
    for title, values in words.memory_rows(diagnosis):
        lines += ["", f"### {title}", "", *_block("\n".join(values), "")]
    if diagnosis.unseen:
        lines += ["", "### Not seen", "", *(f"- {_text(note)}" for note in diagnosis.unseen)]
    lines += [
        "",
        "### To reproduce",
        "",
        *_block(diagnosis.command, "sh"),
        "",
        "The program's own arguments were not recorded.",
    ]
    versions = {**diagnosis.versions, "stanch": stanch.__version__}
    lines += ["", "### Versions", "", *(f"- {_text(name)} {_text(version)}" for name, version in versions.items())]
    return "\n".join(lines) + "\n"


def _text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$@#!])", r"\\\1", words.printable(text))


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    fence, padding = _fence(text, 1), " " if "`" in text else ""
    return f"{fence}{padding}{words.printable(text)}{padding}{fence}"


def _block(text: str, language: str) -> list[str]:
    return [_fence(text, 3) + language, *map(words.printable, text.splitlines()), _fence(text, 3)]
