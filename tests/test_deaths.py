"""A program that dies while stanch is at work inside it is said to have."""

import pytest

pytestmark = pytest.mark.traces


@pytest.mark.parametrize(
    ("source", "activity"),
    [
        ("support.leak_until_traced(); os.kill(os.getpid(), 9)", "an allocation window"),
        (
            "sys.modules['stanch.probe.clone'].make = lambda *_: os.kill(os.getpid(), 9); support.leak()",
            "a heap snapshot",
        ),
        ("support.leak_until_traced()", None),
    ],
)
def test_an_abrupt_end_is_noted_and_an_exit_is_not(lab, source, activity):
    notes = [note for note in lab.run("import os, sys, support\n" + source).diagnosis["unseen"] if "abruptly" in note]
    assert [note.partition(" during ")[2].partition(".")[0] for note in notes] == ([activity] if activity else [])
