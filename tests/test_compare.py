"""`stanch compare`: a leak is new or fixed only where the other run would have shown it."""

import json
from dataclasses import replace

import made_up
import pytest
from conftest import STANCH

from stanch.analysis.changes import compare
from stanch.analysis.sides import Side
from stanch.model.diagnosis import Account, Diagnosis, Finding
from stanch.model.errors import StanchError
from stanch.recording.writer import Writer
from stanch.reports import changes as report


def leak(rate, holder="app.log[*]", layer="python", **fields):
    return Finding("leak", layer, rate, holder=holder, bytes_per_second_interval=(0.9 * rate, 1.1 * rate), **fields)


def side(*findings, verdict=None, seconds=10.0, cpu_share=0.05, **fields):
    verdict = verdict or (findings[0].kind if findings else "steady")
    fields.setdefault("smallest_visible_bytes_per_second", 2e5 / seconds if verdict == "steady" else None)
    return Side(Diagnosis(verdict, "app.py", seconds, findings, **fields), cpu_share=cpu_share)


THREADS = Finding("leak", "threads", None, count_per_second=9.0)
CASES = {
    "flat twice": (side(), side(), "same", []),
    "new": (side(), side(leak(5e4)), "worse", ["new"]),
    "fixed": (side(leak(8e5)), side(), "better", ["fixed"]),
    "about the same": (side(leak(8e5)), side(leak(11e5)), "same", ["same"]),
    "faster": (side(leak(8e5)), side(leak(2e6)), "worse", ["faster"]),
    "slower": (side(leak(2e6)), side(leak(8e5)), "better", ["slower"]),
    "a quieter machine": (side(leak(8e5), cpu_share=0.4), side(leak(2e6), cpu_share=1.0), "same", ["same"]),
    "idle, and more work": (side(leak(8e5), cpu_share=0.04), side(leak(2e6), cpu_share=0.1), "undecided", ["unknown"]),
    "more steps": (side(leak(8e5), steps=100), side(leak(24e5), steps=300), "same", ["same"]),
    "one swapped for another": (side(leak(3e6)), side(leak(1e6, "app.seen[*]")), "worse", ["new", "fixed"]),
    "named once": (side(leak(8e5, None, "native")), side(leak(8e5)), "same", ["same"]),
    "followed deeper": (side(leak(8e5, "app.log")), side(leak(8e5, "app.log[*].text")), "same", ["same"]),
    "given a limit": (side(leak(8e5)), side(replace(leak(8e5), kind="bounded")), "better", ["fixed"]),
    "after is inconclusive": (side(leak(8e5)), side(verdict="inconclusive"), "undecided", ["unknown"]),
    "before is inconclusive": (side(verdict="inconclusive"), side(leak(8e5)), "undecided", ["unknown"]),
    "both flat, after unsure": (side(), side(verdict="inconclusive"), "undecided", []),
    "after is too short": (side(leak(1e4), seconds=600), side(), "undecided", ["unknown"]),
    "it began late": (side(leak(1e6, bytes_gained=5e7), seconds=100), side(seconds=30), "undecided", ["unknown"]),
    "after failed": (side(leak(8e5)), side(seconds=8, exit_status=1), "undecided", ["unknown"]),
    "hidden in other growth": (
        side(leak(8e5)),
        side(Finding("allocator", "native", None, bytes_gained=9e7)),
        "undecided",
        ["unknown"],
    ),
    "no meter": (
        side(leak(8e6, layer="device")),
        replace(side(), layers=frozenset({"python", "native"})),
        "undecided",
        ["unknown"],
    ),
    "threads": (side(), side(THREADS), "worse", ["new"]),
}


@pytest.mark.parametrize(("before", "after", "outcome", "directions"), CASES.values(), ids=CASES)
def test_outcomes(before, after, outcome, directions):
    changes = compare(before, after)
    assert (changes.outcome, [change.direction for change in changes.leaks]) == (outcome, directions)
    if outcome == "undecided":
        assert "none" not in report.render(changes, "markdown")


def test_accounts_are_listed_by_how_much_they_moved():
    olds = Account("app.model", "native", 900_000_000, 0), Account("app.log[*]", "python", 80_000_000, 0)
    news = Account("app.model", "python", 900_100_000, 0), Account("app.seen", "python", 2_000_000, 0)
    rows = report.rows(compare(side(accounts=olds), side(accounts=news)))
    assert [row[1:3] for row in rows if row[0] == "Account"] == [
        ("app.log[*]", "80 MB → not listed"),
        ("app.seen", "not listed → 2.0 MB"),
    ]


def test_two_runs_show_a_leak_that_is_too_slow_for_one():
    flat = Side.of(made_up.recording(made_up.samples(10.0)))
    rising = made_up.samples(10.0, malloc_used_bytes=lambda t: 5e7 + 3e4 * t)
    slow = Side.of(made_up.recording(rising, made_up.snapshots([3, 6, 9], 30, 1000)))
    (change,) = compare(flat, slow).leaks
    assert (change.direction, change.holder, change.after.rate) == ("new", "serve.cache[*]", pytest.approx(3e4, 0.1))
    assert compare(slow, slow).outcome == "same"


def test_trials_are_not_compared_by_the_clock():
    with pytest.raises(StanchError, match="--step"):
        compare(replace(side(steps=100), is_paced=True), side())


def test_the_command_and_its_formats(lab):
    recordings = {"a.db": made_up.leak(name="<b>`log"), "b.db": made_up.recording(made_up.samples())}
    for name, recording in recordings.items():
        writer = Writer(lab.folder / name, recording.run)
        writer.add_all(recording.histories)
        writer.close()
    formats = "--json", "out.json", "--html", "out.html", "--markdown", "out.md"
    better = lab.finish(lab.start([*STANCH, "compare", *formats, "a.db", "b.db"]))
    assert better.status == 0
    assert "serve.<b>`log[*]: 1.0 MB/s" in better.stdout
    assert "→ none (under" in better.stdout
    assert "120 MB → 100 MB" in better.stdout
    assert json.loads((lab.folder / "out.json").read_text())["leaks"][0]["direction"] == "fixed"
    assert "serve.&lt;b&gt;`log" in (lab.folder / "out.html").read_text()
    assert "`` serve.<b>`log[*] ``" in (lab.folder / "out.md").read_text()
    assert lab.finish(lab.start([*STANCH, "compare", "b.db", "a.db"])).status == 1
