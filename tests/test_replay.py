"""Recordings of real programs, made at a load of about 3 (quiet) and of 10 to 30 (busy). Their right answers are model-labelled."""

import json

import pytest

from benchmarks import replay

ANSWERS = json.loads(replay.ANSWERS.read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", ANSWERS)
def test_the_answer_is_unchanged_and_its_verdict_right(name):
    diagnosis = replay.replay(name)
    assert replay.summary(diagnosis) == ANSWERS[name]["given"]
    assert diagnosis.verdict in ANSWERS[name]["right"]["verdict"]
