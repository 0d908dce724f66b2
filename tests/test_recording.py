import json
import random
import sqlite3
import zlib
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path

import made_up
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stanch.analysis.charts import charts_of
from stanch.analysis.trials.experiments import diagnose
from stanch.model.errors import StanchError
from stanch.model.records import Process
from stanch.recording import writer
from stanch.recording.reader import read
from stanch.reports import html, markdown, terminal

RECORDINGS = Path(__file__).parent / "recordings"


def save(recording, path):
    file = writer.Writer(path, recording.run)
    file.add_all(recording.histories)
    file.close()
    return path


def test_what_is_written_is_read(tmp_path):
    assert read(save(made_up.leak(), tmp_path / "a.db")) == made_up.leak()


@pytest.mark.parametrize(
    ("name", "holder"), [("format-1-run.db", "__main__.kept[*]"), ("format-1-check.db", 'state["kept"][*]')]
)
def test_recordings_of_every_released_format_open(name, holder):
    diagnosis = diagnose(read(RECORDINGS / name))
    assert (diagnosis.verdict, diagnosis.findings[0].holder) == ("leak", holder)


def test_a_week_stays_small_and_keeps_its_whole_span(tmp_path):
    week = made_up.leak(seconds=7 * 86400, count=60_000)
    file = writer.Writer(tmp_path / "a.db", week.run)
    file.add_all(week.histories)
    for snapshot in made_up.snapshots(range(1000, 600_000, 900), 100, 10_000):
        file.add(2, snapshot)
    for pid in range(1000):
        file.end_process(file.add_process(Process(pid, "child", False)))
    file.close()
    recording = read(tmp_path / "a.db")
    samples, snapshots = recording.histories[0].samples, recording.histories[0].snapshots
    assert (tmp_path / "a.db").stat().st_size < 1e6
    assert len(recording.histories) == 1 + writer.MOST_ENDED_PROCESSES
    assert len(snapshots) == writer.MOST_SNAPSHOTS
    assert max(b.seconds - a.seconds for a, b in pairwise(samples)) < 3600
    assert diagnose(recording).findings[0].bytes_per_second == pytest.approx(1e6)


def test_a_full_disk_costs_the_file_and_not_the_diagnosis(tmp_path):
    recording = made_up.leak()
    file = writer.Writer(tmp_path / "a.db", recording.run)
    file._database.execute("PRAGMA max_page_count = 3")
    file.add_all(recording.histories)
    file.close()
    assert "full" in file.failure
    assert diagnose(file.recording()).verdict == "leak"


def report_or_refuse(path):
    with suppress(StanchError):
        recording = read(path)
        diagnosis = diagnose(recording)
        page = html.page(diagnosis, charts_of(recording, diagnosis), recording.run.trials)
        assert diagnosis.verdict.upper() in terminal.as_text(diagnosis) + page
        assert diagnosis.verdict in markdown.render(diagnosis)


@given(st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=1, max_size=5), st.floats(0.5, 3))
@settings(max_examples=150)
def test_any_damage_to_the_bytes_is_reported_on_or_refused(tmp_path_factory, changes, share_kept):
    data = bytearray((RECORDINGS / "format-1-run.db").read_bytes())
    for place, value in changes:
        data[int(place * len(data))] = value
    path = tmp_path_factory.mktemp("fuzz") / "a.db"
    path.write_bytes(data[: int(share_kept * len(data))])
    report_or_refuse(path)


def mutate(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.95:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.2:
            del value[key]
        else:
            value[key] = mutate(value[key], rng)
        return value
    return rng.choice([0, -1, 1e-300, 2**63, None, "", [], "long", True])


@given(st.integers(0, 10**6).map(random.Random), st.sampled_from(["run", "check"]))
@settings(max_examples=60)
def test_any_values_in_the_records_are_reported_on_or_refused(tmp_path_factory, rng, kind):
    path = tmp_path_factory.mktemp("fuzz") / "a.db"
    path.write_bytes((RECORDINGS / f"format-1-{kind}.db").read_bytes())
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        rows = database.execute(
            "SELECT id, kind, body FROM records WHERE kind IN ('run', 'process', 'sample')"
        ).fetchall()
        for row, _, body in rng.sample(rows, 3) + rng.sample([row for row in rows if row[1] != "sample"], 1):
            database.execute(
                "UPDATE records SET body = ? WHERE id = ?", (json.dumps(mutate(json.loads(body), rng)).encode(), row)
            )
    report_or_refuse(path)


def test_a_recording_that_expands_too_far_is_refused_before_it_is_parsed(tmp_path):
    path, bomb = save(made_up.leak(), tmp_path / "a.db"), zlib.compress(bytes(60 << 20))
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executemany("INSERT INTO records VALUES (NULL, 2, 'snapshot', ?)", [(bomb,)] * 20)
    with pytest.raises(StanchError, match="expands to more than 1 GiB"):
        read(path)
