"""One offline page, and the part of it that a notebook shows."""

import re
import sys
import tokenize
from collections.abc import Sequence
from functools import cache
from itertools import islice
from pathlib import Path

import jinja2

import stanch
from stanch.model.charts import ProcessCharts
from stanch.model.diagnosis import ALARMS, Diagnosis
from stanch.model.records import Trial
from stanch.reports import words

_FOLDER = Path(__file__).parent
_FRAME = re.compile(r"(?:→ )?([\w./-]+\.py):(\d{1,7}) ")
_LITERAL_OR_COMMENT = re.compile(r"""(["']).*(["'])|["'].*|\s*#.*""")
_LONGEST_SOURCE_LINE = 160


def page(diagnosis: Diagnosis, processes: Sequence[ProcessCharts], trials: Sequence[Trial]) -> str:
    charts = [
        [vars(chart) | {"lines": list(map(vars, chart.lines))} for chart in process.charts] for process in processes
    ]
    return (
        _environment().get_template("page.html").render(d=diagnosis, processes=processes, trials=trials, charts=charts)
    )


def fragment(diagnosis: Diagnosis) -> str:
    return _environment().get_template("answer.html").render(d=diagnosis)


def _source_line(frame: str) -> str | None:
    """Read a frame's line from the files here, without its strings and comments, which may hold secrets."""
    match = _FRAME.match(frame)
    if not match or match[1].startswith("/") or ".." in match[1] or not int(match[2]):
        return None
    for folder in (".", *sys.path):
        try:
            with tokenize.open(Path(folder, match[1])) as source:
                line = next(islice(source, int(match[2]) - 1, None), "")
        except (OSError, SyntaxError, ValueError):
            continue
        return _LITERAL_OR_COMMENT.sub(lambda m: "" if m[0].lstrip()[0] == "#" else '"…"', line.strip())[
            :_LONGEST_SOURCE_LINE
        ]
    return None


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
        "source_line": _source_line,
        "holder_steps": re.compile(r"(?= → |\[|\.(?=\w))").split,
        "asset": lambda name: (_FOLDER / name).read_text(encoding="utf-8"),
    }
    return environment
