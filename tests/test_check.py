"""`stanch check`, on real workloads."""

import sys

import psutil
import pytest

from stanch.model.errors import StanchError
from stanch.trials.workload import read_inputs


def check(lab, step, *options, setup="return {'kept': []}", inputs="return itertools.count()", top=""):
    source = f"import itertools, time\n{top}\ndef setup():\n    {setup}\ndef inputs():\n    {inputs}\n"
    source += f"def step(state, x):\n    time.sleep(0.0005)\n    {step}\n"
    return lab.stanch("check", *options, lab.write(source, "work.py"))


def cures(result):
    return [remedy["change"] for remedy in result.diagnosis["remedies"] if remedy["cured"]]


def test_a_leak_gets_its_holder_proof_trigger_and_a_cure_that_holds_when_pasted(lab):
    result = check(lab, "state['kept'].append(bytearray(5000))")
    assert (result.status, result.verdict, result.diagnosis["trigger"]) == (1, "leak", "every-step")
    assert result.finding["holder"] == 'state["kept"][*]'
    assert result.finding["bytes_per_step"] == pytest.approx(5100, rel=0.1)
    assert result.finding["released_share"] > 0.9
    assert "growing" in result.stderr
    assert not all(remedy["cured"] for remedy in result.diagnosis["remedies"])
    assert lab.report().diagnosis == result.diagnosis

    (cure,) = [change for change in cures(result) if ".clear()" in change]
    lab.write((lab.folder / "work.py").read_text() + cure, "cured.py")
    (lab.folder / "recording.db").unlink()
    assert lab.stanch("check", "cured.py").status == 0


@pytest.mark.parametrize(
    ("trigger", "step", "inputs"),
    [
        (
            "new-values",
            "cache.setdefault(x, bytearray(3000))",
            "return (f'{n:9}' + 'x' * (n % 5) for n in itertools.count())",
        ),
        (
            "new-shapes",
            "cache.setdefault(len(x), bytearray(3000))",
            "return (range(random.randrange(20_000)) for n in itertools.count())",
        ),
        ("some-inputs", "x % 4 == 3 and state['kept'].append(bytearray(9000))", "return itertools.count()"),
        ("errors", "x % 5 or state['kept'].append(bytearray(9000)) or 1 / 0", "return itertools.count(1)"),
        (
            "new-threads",
            "hasattr(own, 'x') or setattr(own, 'x', 1) or cache.update({x: bytearray(3000)})",
            "return itertools.count()",
        ),
    ],
)
def test_triggers(lab, trigger, step, inputs):
    top = "import random, threading\ncache, own = {}, threading.local()"
    result = check(lab, step, "--max-seconds", "4", inputs=inputs, top=top)
    assert result.diagnosis["trigger"] == trigger
    finding = result.diagnosis["hazards"][0]["finding"] if trigger == "new-threads" else result.finding
    assert finding["holder"] in ("work.cache[*]", 'state["kept"][*]')
    if trigger == "some-inputs":
        assert "(25%): numbers 4, 8" in result.diagnosis["trigger_detail"].replace("24%", "25%").replace("23%", "25%")


def test_a_leak_on_reload_is_a_hazard_and_not_the_verdict(lab):
    result = check(lab, "pass", setup="models.append(bytearray(300_000)); return models[-1]", top="models = []")
    (hazard,) = result.diagnosis["hazards"]
    assert (result.status, result.verdict, result.diagnosis["findings"]) == (0, "steady", [])
    assert (hazard["trigger"], hazard["finding"]["holder"]) == ("reloads", "work.models[*]")
    assert "held by work.models[*]" in result.stdout


def test_a_cache_that_filled_in_the_baseline_is_no_leak_in_threads(lab):
    result = check(lab, "len(cache) < 1000 and cache.append(bytearray(3000))", setup="pass", top="cache = []")
    assert (result.status, result.diagnosis["trigger"]) == (0, None)


def test_the_python_owner_of_native_memory_is_found_by_releasing_it(lab):
    setup = "return {'other': bytearray(30_000_000), 'db': sqlite3.connect(':memory:').execute('create table t (x)').connection}"
    step = "state['db'].execute('insert into t values (randomblob(4000))')"
    result = check(lab, step, "--max-seconds", "8", setup=setup, top="import sqlite3")
    assert (result.verdict, result.finding["holder"]) == ("leak", 'state["db"]')
    assert result.finding["released_share"] > 0.8


def test_a_cache_without_a_readable_limit_is_followed_to_its_plateau(lab):
    result = check(lab, "x in cache or len(cache) >= 4500 or cache.update({x: bytearray(3000)})", top="cache = {}")
    assert (result.status, result.verdict, result.finding["holder"]) == (0, "bounded", "work.cache[*]")
    assert result.finding["level_bytes"] == pytest.approx(14e6, rel=0.25)


def test_a_cache_that_repeats_also_fill_is_followed_to_its_plateau(lab):
    # One entry a millisecond, however busy the machine is: it is full after the first trial and before the long one ends.
    top = "cache, clock = [], []"
    step = "clock or clock.append(time.monotonic()); cache.extend(bytearray(3000) for _ in range(len(cache), min(4300, int(1000 * (time.monotonic() - clock[0])))))"
    result = check(lab, step, setup="pass", top=top)
    assert (result.status, result.verdict) == (0, "bounded")


def test_a_cache_that_quick_steps_fill_at_once_is_named(lab):
    source = "cache = {}\ndef step(state, x): cache.setdefault(x % 3000, bytearray(8000))"
    result = lab.stanch("check", lab.write(source, "work.py"))
    assert (result.verdict, result.finding["holder"]) == ("bounded", "work.cache[*]")
    assert result.finding["level_bytes"] == pytest.approx(24e6, rel=0.25)


def test_running_out_of_descriptors_is_no_plateau(lab):
    source = "import resource\nresource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))\nfiles = []\n"
    result = lab.stanch("check", lab.write(source + "def step(state, x): files.append(open(__file__))", "work.py"))
    assert (result.verdict, result.finding["holder"], result.diagnosis["trigger"]) == (
        "leak",
        "work.files[*].buffer",
        "every-step",
    )


def test_garbage_is_cured_by_collecting(lab):
    result = check(lab, "cycle = [bytearray(100_000)]; cycle.append(cycle)")
    assert (result.status, result.verdict) == (0, "garbage")
    assert "gc.collect()" in cures(result)[0]


def test_a_remedy_that_changes_the_results_is_no_cure(lab):
    result = check(lab, "state['kept'].append(bytearray(5000)); time.sleep(0.01); return len(state['kept'])")
    (cleared,) = [r for r in result.diagnosis["remedies"] if ".clear()" in r["change"] and "gc." not in r["change"]]
    assert (cleared["cured"], cleared["problem"]) == (False, "the step's results change")


def test_where_nothing_cures_a_budget_is_offered(lab):
    result = check(lab, "libc.malloc(5000)", setup="pass", top="import ctypes\nlibc = ctypes.CDLL(None)")
    assert (result.verdict, cures(result)) == ("leak", [])
    assert 'stanch.contain(factory, budget="' in result.diagnosis["advice"]


def test_an_async_step(lab):
    source = "import asyncio\nkept = []\nasync def step(state, x):\n    await asyncio.sleep(0.001)\n    kept.append(bytearray(3000))"
    result = lab.stanch("check", lab.write(source, "work.py"))
    assert result.finding["holder"] == "work.kept[*]"
    assert "await _step" in cures(result)[0]


@pytest.mark.parametrize(
    ("step", "status", "words"),
    [
        ("x == 50 and time.sleep(1000)", 3, "hung at work.py:"),
        ("x == 50 and __import__('ctypes').string_at(0)", 3, "status -11"),
        ("state['kept'].append(b'x' * (27_000_000 + x))", 1, "memory cap"),
        ("while True: state['kept'].append(b'x' * (1_000_000 + x))", 3, "memory cap"),
    ],
)
def test_a_wild_step_ends_in_a_diagnosis_and_leaves_no_process(lab, step, status, words):
    setup = "open('pid', 'a').write(f\"{subprocess.Popen(['sleep', '1000']).pid} \"); return {'kept': []}"
    caps = "--max-seconds", "20" if status == 1 else "3", "--max-memory", "800MB"
    result = check(lab, step, *caps, setup=setup, top="import subprocess")
    assert result.status == status
    assert words in result.diagnosis["advice"]
    for pid in map(int, (lab.folder / "pid").read_text().split()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1", "no function step"),
        ("import nothing_here", "ModuleNotFoundError"),
        ("def step(s, x): 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_workload_that_does_not_run(lab, source, cause):
    result = lab.stanch("check", lab.write(source, "work.py"))
    assert result.status == 2
    assert cause in result.stderr


def test_inputs_that_run_out_do_not_hide_a_leak(lab):
    (lab.folder / "lines.txt").write_text("".join(f"line {n}\n" for n in range(600)))
    result = check(lab, "cache.setdefault(x, bytearray(30_000))", "--inputs", "lines.txt", top="cache = {}")
    assert result.verdict == "leak"
    assert any("first 600: they ran out" in note for note in result.diagnosis["unseen"])


def test_inputs_that_only_repeat_are_called_out(lab):
    result = check(lab, "pass", setup="pass", inputs="return itertools.repeat('same')")
    assert (result.status, result.verdict) == (0, "steady")
    assert any("all the same" in note for note in result.diagnosis["unseen"])


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\n \n\n"])
def test_an_inputs_file_as_people_save_it(tmp_path, start, ending):
    for name, lines, values in [
        ("a.txt", ["Привет мир", " 你好\u2028x", "{}"], ["Привет мир", " 你好\u2028x", "{}"]),
        ("a.JSONL", ['{"a": "é"}', "[1]"], [{"a": "é"}, [1]]),
    ]:
        (tmp_path / name).write_bytes((start + ending.join(lines)).encode())
        assert list(read_inputs(tmp_path / name)) == values


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.txt", "é".encode("latin-1"), "not UTF-8"),
        ("a.txt", "abc".encode("utf-16"), "not UTF-8"),
        ("a.txt", "abc".encode("utf-16-le"), "NUL"),
        ("a.jsonl", b"1\n{oops", "a.jsonl:2: not JSON"),
        ("a.csv", b"a,b", "and not .csv"),
    ],
)
def test_any_other_inputs_file_is_refused(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(StanchError, match=cause):
        list(read_inputs(tmp_path / name))


def test_the_pytest_plugin(lab):
    source = """
        import sys, time, pytest
        kept = []
        def test_unused():
            assert not {"stanch.trials", "psutil", "rich"} & set(sys.modules)
        @pytest.mark.no_leak
        def test_steady(tmp_path):
            time.sleep(0.001)
        @pytest.mark.no_leak
        def test_leaks():
            kept.append(bytearray(500)); time.sleep(0.001)
        def test_fixture(assert_no_leak):
            assert_no_leak(str, range(10**9))
    """
    result = lab.finish(
        lab.start([sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", lab.write(source, "test_it.py")])
    )
    assert "1 failed, 3 passed" in result.stdout
    assert "LEAK" in result.stdout
    assert "test_it.kept[*]" in result.stdout
