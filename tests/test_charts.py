"""What a page is given to draw, what it says of it, and the same for speedscope."""

import json
from dataclasses import replace

import made_up
import made_up_pages
import pytest

from stanch.analysis.charts import charts_of
from stanch.analysis.trials.experiments import diagnose
from stanch.model.charts import Branch, Measure, Tree
from stanch.reports import html, speedscope
from stanch.reports.html import captions


def first_process(recording):
    return charts_of(recording, diagnose(recording)).processes[0]


def test_the_accounts_add_up_to_the_resident_memory_with_the_growing_one_on_top():
    accounts = [line for line in first_process(made_up_pages.leak()).charts[0].lines if line.style == "account"]
    assert accounts[-1].name == "serve.cache"
    for points in zip(*(line.points for line in accounts), strict=True):
        assert sum(size for _, size in points) == pytest.approx(1e8 + 4e6 * points[0][0])


def test_thinning_keeps_a_spike_of_one_sample():
    samples = made_up.samples(3001, 3001, resident_bytes=lambda t: 9e8 if t == 1234 else 1e8 + t % 7)
    memory = first_process(made_up.recording(samples)).charts[0]
    assert len(memory.lines[0].points) <= 1202
    assert (1234, 9e8) == memory.peak in memory.lines[0].points


def test_a_trial_is_charted_on_the_basis_of_the_headline():
    recording = made_up_pages.check()
    (chart,) = [chart for chart in first_process(recording).charts if chart.fit]
    assert chart.is_by_step
    assert chart.fit.slope == pytest.approx(diagnose(recording).findings[0].bytes_per_step, rel=0.1)


def test_figures_that_differ_are_explained_and_those_that_agree_are_not():
    recording = made_up_pages.check()
    diagnosis, process = diagnose(recording), first_process(recording)
    (chart,) = [chart for chart in process.charts if chart.fit]
    assert "headline" not in captions.of_fixes(diagnosis) + captions.of_chart(chart, process, diagnosis)
    smaller = replace(diagnosis, findings=(replace(diagnosis.findings[0], bytes_per_step=2000),))
    assert "headline&#39;s 2.0 kB is the first finding&#39;s alone" in html.fragment(smaller)
    assert "headline's 2.0 kB per step counts only" in captions.of_chart(chart, process, smaller)


def test_growth_is_not_hidden_by_a_fall_beside_it():
    growth = Measure("growth", (-20, 30, -50), is_gain=True)
    tree = Tree("holders", (Branch(-1, "all"), Branch(0, "cache"), Branch(0, "buffer")), (growth,))
    assert tree.widths(growth) == ([30, 30, 0], [30, 0, 0])


def test_many_workers_with_many_holders_make_a_small_page():
    recording = made_up_pages.with_holders(2000)
    (main,) = recording.histories
    workers = [replace(main, process=replace(main.process, pid=pid, is_root=False)) for pid in range(2, 25)]
    recording = replace(recording, histories=(main, *workers))
    diagnosis = diagnose(made_up_pages.leak())
    page = html.page(diagnosis, charts_of(recording, diagnosis), ())
    assert len(page) < 1e6
    assert page.count('".cache"') == 24


def profiles(recording):
    diagnosis = diagnose(recording)
    document = json.loads(speedscope.render(diagnosis, charts_of(recording, diagnosis), ()))
    names = [frame["name"] for frame in document["shared"]["frames"]]
    return {
        profile["name"].partition(":")[0]: {
            tuple(names[frame] for frame in stack[1:]): weight
            for stack, weight in zip(profile["samples"], profile["weights"], strict=True)
        }
        for profile in document["profiles"]
    }


def test_speedscope_gets_each_byte_once():
    found = profiles(made_up_pages.leak())
    assert sum(found["holders by size"].values()) == pytest.approx(175.2e6)
    grown = found["holders by growth"]
    assert grown["your code", "serve", ".cache", "[*]"] == pytest.approx(65.6e6) == sum(grown.values())
    assert found["allocated and kept, at 8 s"] == {
        ("handle (serve.py:30)",): 1e5,
        ("handle (serve.py:30)", "raw_decode (json/decoder.py:353)"): 9e5,
    }
    assert profiles(made_up.recording(made_up.samples())) == {"no snapshot or trace was taken": {}}
