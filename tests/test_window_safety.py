"""Allocation windows, opened one after another beside all that once made them harmful."""

import contextlib
import signal
import subprocess
import textwrap
from importlib.metadata import version

import pytest

pytestmark = pytest.mark.traces

PRELUDE = """
import os, sys, threading, time
from stanch.probe import UnavailableError, agent, window
def attempt():
    try:
        window.open(os.path.abspath(f"{time.monotonic_ns()}.bin"), False)
    except UnavailableError as reason:
        return str(reason)
    return "opened"
def opened():
    outcomes = []
    thread = threading.Thread(target=lambda: outcomes.extend(attempt() for _ in range(5) if not window._tracker))
    thread.start()
    thread.join()
    return outcomes[-1]
def beside(windows):
    outcomes = []
    def trace():
        for _ in range(10 * windows):
            if outcomes.count("opened") < windows:
                outcomes.append(attempt())
                time.sleep(0.01)
                window.close()
    thread = threading.Thread(target=trace)
    thread.start()
    return thread, outcomes
"""


def printed(lab, source, **options):
    lab.write(PRELUDE, "windows.py")
    lab.write(source, "body.py")
    result = lab.alone("from windows import *\nexec(open('body.py').read())", **options)
    assert (result.status, result.stderr) == (0, "")
    return result.stdout.strip()


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ("import resource; resource.setrlimit(resource.RLIMIT_AS, (1 << 40, 1 << 40))", "RLIMIT_AS"),
        ("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))", "RLIMIT_FSIZE"),
        ("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))", "too few descriptors"),
        ("import greenlet", "greenlets"),
        ("from os import closerange as close_all", "os.closerange"),
        ("hooks = [sys.setprofile]", "sys.setprofile"),
        ("sys.settrace(lambda *_: None)", "trace function"),
        ("import memray", "uses memray"),
        ("opened(); window.close(); import memray", "uses memray"),
        ("opened(); window.close(); del sys.modules['memray._memray']", "out of sys.modules"),
        ("modules = iter(sys.modules.items())", "looping over sys.modules"),
        ("os.mkdir('platform'); open('platform/__init__.py', 'w').write('print(1)')", "name of a module"),
        ("open('secrets.py', 'w').close(); import secrets", "name of a standard one"),
        ("os.mkdir('memray'); open('memray/__init__.py', 'w').write('print(1)')", "name of a module"),
        ("os.mkdir('memray'); os.mkdir('memray-1.17.2.dist-info')", "memray 1.17.2"),
    ],
)
def test_a_window_is_refused_with_its_reason(lab, before, reason):
    if "greenlet" in before:
        pytest.importorskip("greenlet")
    outcome = printed(lab, f"{before}\nprint(opened())")
    assert reason in outcome
    assert "\n" not in outcome


@pytest.mark.parametrize(
    "action",
    [
        "resource.setrlimit(resource.RLIMIT_AS, (1 << 40, 1 << 40))",
        "os.dup2(0, max(map(int, os.listdir('/proc/self/fd'))))",
        "with contextlib.suppress(OSError): os.close(max(map(int, os.listdir('/proc/self/fd'))))",
        "__import__('_interpreters' if sys.version_info >= (3, 13) else '_xxsubinterpreters')",
        "sys.settrace(None)",
        "closerange(3, 2000)",
        "assert threading.getprofile() is None",
        "from memray import Tracker; Tracker('own.bin')",
    ],
)
def test_a_window_ends_before_what_it_cannot_bear(lab, action):
    source = f"import contextlib, resource\nfrom os import closerange\nprint(opened())\nos.close(os.dup(0))\nprint(not window._tracker)\n{action}"
    assert printed(lab, source + "\nprint(not window._tracker)").split() == ["opened", "False", "True"]


def test_a_profiler_that_starts_inside_a_window_sees_only_the_program(lab):
    source = """
        def events():
            seen = []
            sys.setprofile(lambda frame, event, _: seen.append((frame.f_code.co_name, event)))
            sys.setprofile(None)
            return seen
        alone = events()
        print(opened(), events() == alone)
    """
    assert printed(lab, source) == "opened True"


def test_memray_is_loaded_between_the_loops_of_every_thread(lab):
    source = """
        def loop():
            while tracer.is_alive():
                for module in sys.modules.values():
                    sum(range(20))
                sum(range(4000))
                if sys.getswitchinterval() > 0.9 and "memray" in sys.modules:
                    assert hasattr(sys.modules["memray"], "Tracker")
                for _ in range(9000): pass
        tracer, outcomes = beside(2)
        other = threading.Thread(target=loop)
        other.start()
        loop()
        other.join()
        print(outcomes.count("opened"), sys.modules["memray"].__version__)
    """
    assert printed(lab, source) == f"2 {version('memray')}"


def test_no_number_that_the_program_can_reuse_is_touched(lab):
    source = """
        def low():
            return {number for number in map(int, os.listdir("/proc/self/fd")) if number < 500}
        before = low()
        print(opened(), low() == before)
        window.close()
        left = set(map(int, os.listdir("/proc/self/fd"))) - before
        os.closerange(3, 2000)
        own = os.open("own", os.O_RDWR | os.O_CREAT)
        for number in left:
            os.dup2(own, number)
        print(not left or "closed a pipe" in opened(), os.path.getsize("own"))
    """
    assert printed(lab, source) == "opened True\nTrue 0"


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_windows_beside_tasks_that_are_being_cancelled(lab, loop):
    pytest.importorskip(loop)
    source = f"""
        import asyncio, {loop}
        async def deep(levels):
            if levels:
                return await deep(levels - 1)
            try:
                await asyncio.sleep(10)
            finally:
                time.sleep(0.0005)
        async def main():
            while tracer.is_alive():
                task = asyncio.create_task(deep(8))
                asyncio.get_running_loop().call_later(0.001, task.cancel)
                await asyncio.wait([task])
                [bytes(range(250)) * n for n in range(1, 8)], [b"\\xff" * n for n in range(20, 400, 8)]
                time.sleep(0.001)
        tracer, outcomes = beside(15)
        {loop}.run(main())
        print(outcomes.count("opened"))
    """
    assert printed(lab, source) == "15"


def test_greenlets_get_a_verdict_and_a_note(lab):
    pytest.importorskip("gevent")
    source = """
        import gevent, support
        for number in support.steps(4, seconds=4):
            support.kept.append(f"{number:2000}")
            gevent.joinall([gevent.spawn(gevent.sleep, 0) for _ in range(3)])
    """
    result = lab.run(source)
    assert (result.status, result.verdict) == (0, "leak")
    assert any("greenlets" in note for note in result.diagnosis["unseen"])


def test_a_trial_traces_greenlets(lab):
    pytest.importorskip("gevent")
    source = """
        import gevent, stanch.trials.runner
        tracer, outcomes = beside(5)
        while tracer.is_alive():
            gevent.joinall([gevent.spawn(lambda: gevent.sleep(0) or bytearray(5000)) for _ in range(30)])
        print(outcomes.count("opened"))
    """
    lab.write(PRELUDE, "windows.py")
    result = lab.alone("from windows import *" + textwrap.dedent(source))
    assert (result.status, result.stdout) == (0, "5\n")


def test_subinterpreters_get_no_probe_and_their_frames_are_not_read(lab):
    source = """
        import sys, threading, time
        from stanch.probe import frames
        interpreters = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
        def read():
            while threading.main_thread().is_alive():
                assert all(frame.f_code.co_name != "inside" for frame in frames.of_threads().values())
                assert threading.main_thread().ident in frames.of_threads()
                time.sleep(0.001)
        other = interpreters.create()
        threading.Thread(target=read, daemon=True).start()
        interpreters.run_string(other, "import sys, time\\ndef inside(): time.sleep(0.01)\\nfor _ in range(30): inside()\\nprint('stanch' in sys.modules, flush=True)")
        interpreters.destroy(other)
    """
    result = lab.run(source)
    assert (result.status, result.stdout, "AssertionError" in result.stderr) == (0, "False\n", False)


def test_the_probes_thread_ends_before_the_interpreter(lab):
    """Later it would need libgcc, which a process with no descriptor to spare cannot load."""
    source = """
        import os, resource, time
        class Slow:
            def __del__(self, sleep=time.sleep): sleep(0.5)
        slow = Slow()
        time.sleep(0.4)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
    """
    assert lab.run(source).status == 0


def test_a_signal_that_stanch_was_told_to_ignore_reaches_a_program_that_handles_it(lab):
    source = """
        import signal, sys, time
        print(signal.signal(signal.SIGHUP, lambda *_: sys.exit(7)).name, flush=True)
        time.sleep(60)
    """
    process = lab.start_stanch(
        "run", lab.write(source), preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    )
    assert process.stdout.readline() == "SIG_IGN\n"
    while process.poll() is None:  # stanch may not have noticed yet that the program has started.
        process.send_signal(signal.SIGHUP)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
    assert process.returncode == 7


def test_pytest_runs_with_warnings_as_errors(lab):
    test = lab.write("def test(): pass", "test_one.py")
    assert lab.stanch("run", "-m", "pytest", "-q", "-W", "error", test).status == 0


def test_torch_2_6_is_not_asked_for_its_accelerator(lab):
    source = """
        from types import SimpleNamespace as Module
        from stanch.probe.adapters import torch_devices
        accelerator = Module(current_accelerator=lambda: print("CUDA started"))
        print(torch_devices.device_meters(Module(_C=Module(), cuda=Module(is_initialized=bool), accelerator=accelerator)))
    """
    assert lab.alone(source).stdout == "{}\n"
