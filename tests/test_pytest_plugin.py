"""`pytest --stanch`, and the `no_leak` marker on a `TestCase`."""

import pickle
import re
import sys

import pytest

import stanch
from stanch.model.diagnosis import Diagnosis

SUITE = """
    import ctypes, pytest
    HOOKS, BORROWED = [], []
    malloc = ctypes.CDLL(None).malloc
    malloc.restype = ctypes.c_void_p

    class Model:
        def __init__(self):
            self.weights, self.history, self.me = bytearray(30_000_000), [], self

    @pytest.fixture(scope="session")
    def model():
        return Model()

    @pytest.fixture(scope="class", params=[1, 2])
    def data():
        yield Model()

    @pytest.fixture
    def scratch():
        return bytearray(9_000_000)

    def test_first_to_use_a_fixture(model, scratch):
        pass

    class TestData:
        def test_uses(self, data):
            pass
        def test_last_of_its_class(self, data, scratch):
            pass

    @pytest.mark.parametrize("n", range(10))
    def test_registers(n):
        HOOKS.append(bytearray(400_000))

    def test_garbage():
        Model()

    def test_prints():
        print("x" * 3_000_000)

    def test_imports():
        import asyncio, http.server, pydoc, sqlite3, xml.dom.minidom

    def test_borrows():
        BORROWED.append(bytearray(7_000_000))

    def test_returns():
        BORROWED.clear()

    def test_native():
        ctypes.memset(malloc(20_000_000), 1, 20_000_000)

    def test_grows_a_fixture(model, scratch):
        model.history.append(bytearray(6_000_000))
"""


def run_pytest(lab, source, *options):
    plugins = "-p", "stanch.integrations.pytest_plugin", "-p", "xdist.plugin"
    command = [sys.executable, "-m", "pytest", "-q", *plugins, *options, lab.write(source, "test_it.py")]
    return lab.finish(lab.start(command, {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}))


def named(result):
    rows = re.findall(r"([\d.]+) MB  (?:test_it.py::)?(.*)\n +held by (.*)", result.stdout)
    return {test: (round(float(size)), holder) for size, test, holder in rows}


@pytest.mark.skipif(sys.platform != "linux", reason="calls glibc's malloc")
@pytest.mark.parametrize("options", [(), ("-n", "2", "--dist", "loadfile")], ids=["alone", "xdist"])
def test_it_names_the_tests_that_keep_memory_and_no_others(lab, options):
    result = run_pytest(lab, SUITE, "--stanch", "-W", "error", *options)
    assert result.status == 0, result.stdout
    assert named(result) == {
        "test_native": (20, "unknown: no one Python object shows it"),
        "test_grows_a_fixture": (6, "fixture model.history[*] (bytearray)"),
        "test_registers (10 runs)": (4, "test_it.HOOKS[*] (bytearray)"),
    }, result.stdout


def test_a_leak_that_is_spread_over_many_tests_and_one_that_fails(lab):
    source = """
        KEPT = []
        for n in range(40):
            globals()[f"test_{n}"] = lambda: KEPT.append(bytearray(300_000))
        def test_fails():
            large = bytearray(9_000_000)
            assert False
    """
    result = run_pytest(lab, source, "--stanch")
    assert named(result) == {"spread over 40 other tests": (12, "test_it.KEPT[*] (bytearray)")}, result.stdout
    assert "1 of the tests failed" in result.stdout


def test_a_failure_in_stanch_fails_no_test(lab):
    source = """
        def test_breaks_it():
            from stanch.integrations.pytest_plugin.meter import Meter
            Meter.advance = None
        def test_goes_on():
            pass
    """
    result = run_pytest(lab, source, "--stanch")
    assert result.status == 0
    assert "Not seen: some tests, since stanch failed with TypeError" in result.stdout
    assert "none was seen" not in result.stdout


def test_no_leak_repeats_a_test_case_with_its_set_up_and_teardown(lab):
    source = """
        import time, unittest, pytest
        OPEN = []
        @pytest.mark.no_leak
        class Case(unittest.TestCase):
            def setUp(self):
                self.buffer = bytearray(2000)
            def tearDown(self):
                OPEN.pop()
            def test_tidy(self):
                OPEN.append(self.buffer); time.sleep(0.001)
            def test_leaks(self):
                OPEN.extend([self.buffer] * 2); time.sleep(0.001)
    """
    result = run_pytest(lab, source)
    assert "1 failed, 1 passed" in result.stdout, result.stdout
    assert re.search(r"(?s)Case.test_leaks.*LEAK.*OPEN\[\*\]", result.stdout)


def test_the_error_carries_its_diagnosis():
    with pytest.raises(AssertionError) as caught:
        stanch.assert_no_leak(lambda n, kept=[]: kept.append(bytearray(5000)), max_memory="200MB")
    diagnosis = pickle.loads(pickle.dumps(caught.value)).diagnosis
    assert isinstance(diagnosis, Diagnosis)
    assert (diagnosis.verdict, str(diagnosis)) == ("leak", str(caught.value))
