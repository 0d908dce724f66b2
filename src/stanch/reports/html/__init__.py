"""One offline page, and the part of it that a notebook shows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import jinja2

import stanch
from stanch.model.charts import Charts
from stanch.model.diagnosis import ALARMS, Diagnosis
from stanch.model.records import Trial
from stanch.reports import processes, words
from stanch.reports.html import captions, data
from stanch.reports.html.source import source_line

_FOLDER = Path(__file__).parent


def page(diagnosis: Diagnosis, charts: Charts, trials: Sequence[Trial]) -> str:
    fixes = [
        data.of_chart(replace(chart, title=f"Gain in {captions.BASES[basis]}, with each fix and with none"), "")
        for basis, chart in charts.fixes.items()
    ]
    sections = [(p, data.of_process(p, rank, diagnosis)) for rank, p in enumerate(charts.processes, 1)]
    template = _environment().get_template("page.html")
    return template.render(d=diagnosis, is_page=True, sections=sections, fixes=fixes, trials=trials)


def fragment(diagnosis: Diagnosis) -> str:
    return _environment().get_template("answer.html").render(d=diagnosis, is_page=False)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals |= {
        "words": words,
        "captions": captions,
        "processes": processes,
        "alarms": ALARMS,
        "version": stanch.__version__,
        "source_line": source_line,
        "holder_steps": re.compile(r"(?= → |\[|\.(?=\w))").split,
        "prose_and_code": re.compile(r"`([^`]+)`").split,
        "asset": lambda name: (_FOLDER / name).read_text(encoding="utf-8"),
    }
    return environment
