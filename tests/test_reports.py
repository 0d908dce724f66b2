import os
import sqlite3
import zlib
from contextlib import closing

import made_up
import pytest
from markdown_it import MarkdownIt

from stanch.analysis.verdict import diagnose
from stanch.reports import markdown, terminal

HOSTILE = "</script><b>[red]`x`|\x1b[2J"


def test_names_stay_text_in_the_terminal_and_in_markdown():
    diagnosis = diagnose(made_up.leak(name=HOSTILE, type_name=HOSTILE))
    text, page = terminal.as_text(diagnosis), MarkdownIt().render(markdown.render(diagnosis))
    assert "serve.</script><b>[red]`x`|\\x1b[2J[*]" in text
    assert "serve.&lt;/script&gt;&lt;b&gt;[red]`x`|" in page
    assert "\x1b" not in text + page
    assert "<b>" not in page


@pytest.mark.traces
def test_no_secret_reaches_a_recording_or_a_report(lab):
    source = """
        import os, sys, threading, types, support
        secret = os.environ["TOKEN"]
        threading.current_thread().name = secret
        table = {secret: types.SimpleNamespace(**{secret: []})}
        for n in support.steps(4, seconds=4):
            vars(table[secret])[secret].append(sys.argv[1] + f"{n:2000}" + "hunter2")  # hunter2
            n % 30 or os.open(secret, os.O_CREAT)
    """
    reports = "--html", "report.html", "--markdown", "report.md"
    result = lab.stanch("run", *reports, lab.write(source), "--key=hunter22", env={"TOKEN": "hunter222"})
    assert "__main__.table[*].__dict__[*][*]" in [finding["holder"] for finding in result.diagnosis["findings"]]
    with closing(sqlite3.connect(lab.folder / "recording.db")) as database:
        bodies = [
            body if body.startswith(b"{") else zlib.decompress(body)
            for (body,) in database.execute("SELECT body FROM records")
        ]
    files = [(lab.folder / name).read_text() for name in reports[1::2]]
    assert "append(sys.argv[1]" in files[0]
    assert "stanch run program.py" in files[1]
    everything = repr([bodies, files, result.stderr, result.diagnosis])
    for private in ("hunter2", str(lab.folder), os.path.expanduser("~") + "/"):
        assert private not in everything
