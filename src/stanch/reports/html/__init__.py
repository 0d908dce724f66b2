"""One offline page, and the part of it that a notebook shows."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import jinja2

import stanch
from stanch.model.charts import ProcessCharts
from stanch.model.diagnosis import ALARMS, Diagnosis
from stanch.model.records import Trial
from stanch.reports import words
from stanch.reports.html.source import source_line

_FOLDER = Path(__file__).parent


def page(diagnosis: Diagnosis, processes: Sequence[ProcessCharts], trials: Sequence[Trial]) -> str:
    charts = [
        [vars(chart) | {"lines": list(map(vars, chart.lines))} for chart in process.charts] for process in processes
    ]
    return (
        _environment().get_template("page.html").render(d=diagnosis, processes=processes, trials=trials, charts=charts)
    )


def fragment(diagnosis: Diagnosis) -> str:
    return _environment().get_template("answer.html").render(d=diagnosis)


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
        "alarms": ALARMS,
        "version": stanch.__version__,
        "source_line": source_line,
        "holder_steps": re.compile(r"(?= → |\[|\.(?=\w))").split,
        "asset": lambda name: (_FOLDER / name).read_text(encoding="utf-8"),
    }
    return environment
