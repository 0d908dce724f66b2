"""Bad input gets one clear line, and loses nothing."""

import sqlite3

import pytest
from conftest import STANCH


def refused(result, cause):
    assert result.status == 2
    assert result.stderr.count("\n") == 1, result.stderr
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["missing.py"], "missing.py: no such file"),
        (["no-such-command"], "no such file or command"),
        (["broken.py"], "broken.py:2: syntax error"),
        (["--output", "nowhere/recording.db", "fine.py"], "cannot write the recording nowhere/recording.db"),
        (["--json", "nowhere/out.json", "fine.py"], "cannot write nowhere/out.json"),
        (["--step", "handle", "fine.py"], "MODULE:FUNCTION"),
        ([], "name a script"),
    ],
)
def test_a_run_that_cannot_start(lab, words, cause):
    lab.write("print('ran')\ndef (:", "broken.py")
    lab.write("print('ran')", "fine.py")
    result = lab.stanch("run", *words)
    refused(result, cause)
    assert result.stdout == ""
    assert not list(lab.folder.glob("*.db"))


def test_an_earlier_recording_is_kept(lab):
    lab.run("pass")
    earlier = (lab.folder / "recording.db").read_bytes()
    refused(lab.run("pass"), "already exists")
    refused(lab.stanch("report", "--json", "recording.db", "recording.db"), "will not be replaced")
    assert (lab.folder / "recording.db").read_bytes() == earlier
    for _ in range(2):
        lab.finish(lab.start([*STANCH, "run", "program.py"]))
    assert sorted(path.name for path in lab.folder.glob("stanch-*")) == ["stanch-program-2.db", "stanch-program.db"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("PRAGMA user_version = 99", "Upgrade stanch"),
        ("PRAGMA application_id = 1", "not a stanch recording"),
        ("UPDATE records SET body = '{\"program\": 3}' WHERE kind = 'run'", "damaged"),
        ("DELETE FROM records WHERE kind = 'run'", "damaged"),
        ("CREATE VIEW endless AS SELECT 1", "damaged"),
    ],
)
def test_a_recording_that_cannot_be_read(lab, change, cause):
    lab.run("pass")
    database = sqlite3.connect(lab.folder / "recording.db", isolation_level=None)
    database.execute(change)
    database.close()
    refused(lab.report(), cause)


def test_a_file_that_is_no_recording(lab):
    refused(lab.report(), "No such file")
    lab.write("some text " * 100, "recording.db")
    refused(lab.report(), "not a stanch recording")
