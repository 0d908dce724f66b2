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


def with_a_bug(lab, place, *words):
    """Run stanch with the function at MODULE:NAME broken."""
    source = """
        import pkgutil, sys
        from stanch.cli.main import main
        owner, _, name = sys.argv[1].replace(":", ".").rpartition(".")
        setattr(pkgutil.resolve_name(owner), name, lambda *args, **kwargs: 1 / 0)
        sys.exit(main(sys.argv[2:]))
    """
    return lab.alone(source, place, *words)


@pytest.mark.parametrize(
    ("place", "status"),
    [
        ("stanch.supervisor.tree:Supervisor.__init__", 0),
        ("stanch.supervisor.tree:Supervisor.start", 0),
        ("stanch.supervisor.tree:Supervisor.note_exit", 0),
        ("stanch.analysis.verdict:diagnose", 0),
        ("stanch.reports.terminal:show", 7),
    ],
)
def test_a_bug_in_stanch_leaves_the_program_its_status(lab, place, status):
    result = with_a_bug(lab, place, "run", lab.write(f"print('ran'); raise SystemExit({status})", "fine.py"))
    assert (result.status, result.stdout) == (status, "ran\n")
    assert "stanch failed with ZeroDivisionError" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_bug_in_stanch_is_neither_a_leak_nor_a_gate_passed(lab):
    gated = "run", "--fail-on", "leak", "--output", "recording.db", lab.write("pass", "fine.py")
    assert with_a_bug(lab, "stanch.analysis.verdict:diagnose", *gated).status == 2
    refused(with_a_bug(lab, "stanch.cli.report:read", "report", "recording.db"), "this is a bug")


def test_a_report_that_nobody_reads_leaves_the_status(lab):
    process = lab.start([*STANCH, "run", lab.write("import sys; sys.stdin.read()")])
    process.stderr.close()
    process.stdin.close()
    assert process.wait(60) == 0


def test_fail_on(lab):
    lab.write("import sys; sys.exit(int(sys.argv[1]))")
    assert lab.finish(lab.start([*STANCH, "run", "--fail-on", "inconclusive", "program.py", "5"])).status == 5
    assert lab.stanch("run", "--fail-on", "leak,inconclusive", "program.py", "0").status == 1
    assert lab.stanch("report", "--fail-on", "inconclusive", "recording.db").status == 1
    assert lab.stanch("report", "--fail-on", "leak", "recording.db").status == 0
    assert "'leaks' is no verdict" in lab.stanch("report", "--fail-on", "leaks", "recording.db").stderr
