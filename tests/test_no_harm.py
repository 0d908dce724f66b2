"""Each program leaks until snapshots have been taken of it."""

import os
import pty
import signal
import sys
import time

import pytest

pytestmark = pytest.mark.traces


def succeeds(result, stdout):
    assert (result.status, result.stdout) == (0, stdout), result.stderr


def test_streams_arguments_and_status_are_as_without_stanch(lab):
    source = """
        import os, sys, threading, signal, support
        support.leak()
        print(sys.argv, __name__, __file__, sys.modules["__main__"].__spec__, sys.path, sys.flags)
        print(sys.stdin.read(), threading.enumerate()[0].name, threading.active_count(), os.dup(0))
        print(signal.pthread_sigmask(0, []), [signal.getsignal(n) for n in range(1, 32) if n not in (9, 19)])
        print(sys.getswitchinterval(), "sitecustomize" in sys.modules)
        print("to stderr", file=sys.stderr)
        sys.exit(7)
    """
    arguments = "--json", "a b", "-m", "--"
    alone = lab.alone(source, *arguments, stdin="typed\n")
    watched = lab.run(source, *arguments, stdin="typed\n")
    assert (watched.status, watched.stdout) == (7, alone.stdout)
    assert "to stderr\n" in watched.stderr


def test_the_users_sitecustomize_runs_once(lab):
    lab.write("print('customised')", "mine/sitecustomize.py")
    source = (
        "import support, sitecustomize; support.leak(); print(sitecustomize.__file__.endswith('mine/sitecustomize.py'))"
    )
    # The first line is from stanch's own interpreter.
    succeeds(lab.run(source, env={"PYTHONPATH": "mine"}), "customised\ncustomised\nTrue\n")


def test_a_file_named_like_a_standard_module_is_not_run(lab):
    lab.write("print('imported')", "platform.py")
    succeeds(lab.run("import support; support.leak(4)"), "")


def test_busy_threads_go_on(lab):
    source = """
        import threading, numpy, support
        done, errors = threading.Event(), []
        threading.excepthook = errors.append
        def multiply():
            a = numpy.random.default_rng(0).random((200, 200))
            first = a @ a
            while not done.is_set():
                assert numpy.allclose(a @ a, first)
        def build():
            while not done.is_set():
                assert len(tuple(str(i) for i in range(300))) == 300
        threads = [threading.Thread(target=work) for work in (multiply, multiply, build, build)]
        [thread.start() for thread in threads]
        for number in support.steps(snapshots=5):
            support.kept.append(bytearray(100_000))
        done.set()
        [thread.join() for thread in threads]
        print(errors)
    """
    succeeds(lab.run(source), "[]\n")


@pytest.mark.parametrize("in_place", [False, True])
def test_none_of_the_programs_code_is_run(lab, in_place):
    source = f"""
        import gc, os, signal, sys, weakref, support
        if {in_place}:
            sys.modules["stanch.probe.clone"].CLONE = None
        def tell(what):
            os.close(os.open("ran-" + what, os.O_CREAT))
        class Meta(type):
            def __hash__(cls): tell("class-hash"); return 1
            def __eq__(cls, other): tell("class-eq")
            def __getattribute__(cls, name): tell("class-getattr"); return type.__getattribute__(cls, name)
        class Touchy(dict, metaclass=Meta):
            def __del__(self): tell("del")
            def __sizeof__(self): tell("sizeof")
            def __repr__(self): tell("repr")
            def __len__(self): tell("len")
            def __iter__(self): tell("iter")
            def __getattribute__(self, name): tell("getattr")
            __dict__ = property(lambda self: tell("dict"))
        gc.disable()
        gc.callbacks.append(lambda *_: tell("collect"))
        os.register_at_fork(before=lambda: tell("fork"), after_in_child=lambda: tell("child"))
        signal.signal(signal.SIGCHLD, lambda *_: tell("sigchld"))
        for number in support.steps(snapshots=4):
            support.kept.append(Touchy(data=bytes(2000)))
            garbage = Touchy(data=bytes(200))
            garbage["self"] = garbage
        try:
            os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            print("no children", flush=True)
        os._exit(0)
    """
    result = lab.run(source)
    succeeds(result, "no children\n")
    assert [path.name for path in lab.folder.glob("ran-*")] == []
    assert result.finding["holder"].startswith("support.kept[*]")


def test_no_collection_runs_on_the_probes_thread(lab):
    # With -E the probe starts after the thresholds are set. Set during a request, they would replace the probe's.
    source = """
        import gc, threading, support
        from stanch.probe import agent
        threads = set()
        gc.callbacks.append(lambda *_: threads.add(threading.get_ident()))
        gc.set_threshold(1, 1000, 1000)
        agent.start_from_environment()
        for number in support.steps(snapshots=5, seconds=6):
            support.kept.append([f"{number:2000}"])
        print(threads == {threading.get_ident()})
    """
    succeeds(lab.stanch("run", sys.executable, "-E", lab.write(source)), "True\n")


def test_a_fork_during_a_request_gets_the_programs_thresholds(lab):
    source = """
        import gc, os, sys, threading, time
        from stanch.probe import agent, collector
        before, is_asked = gc.get_threshold(), threading.Event()
        collector.start_thread(lambda: (is_asked.set(), time.sleep(100)))
        is_asked.wait()
        if not os.fork():
            os._exit(gc.get_threshold() != before or not gc.isenabled())
        print(gc.get_threshold() != before, os.wait()[1])
    """
    succeeds(lab.alone(source), "True 0\n")


def test_a_walk_in_place_keeps_no_local_alive(lab):
    source = """
        import sys, weakref, support
        sys.modules["stanch.probe.clone"].CLONE = None
        class Model: pass
        def main():
            model = Model()
            reference = weakref.ref(model)
            support.leak(2)
            del model
            print(reference())
        main()
    """
    succeeds(lab.run(source), "None\n")


def test_a_buffered_file_gets_no_byte_twice(lab):
    source = """
        import ctypes, support
        ctypes.CDLL(None).printf(b"from C")
        with open("log", "w") as log:
            log.write("once")
            support.leak()
    """
    succeeds(lab.run(source), "from C")
    assert (lab.folder / "log").read_text() == "once"


def test_a_closed_socket_closes_while_a_copy_lives(lab):
    source = """
        import glob, select, socket, support
        ballast = [[number] for number in range(1_000_000)]
        def copies():
            return "".join(open(path).read() for path in glob.glob("/proc/self/task/*/children"))
        for number in support.steps(snapshots=100):
            support.kept.append(bytes(20_000))
            if not number % 1000:
                ours, theirs = socket.socketpair()
            elif copies():
                ours.close()
                print(select.select([theirs], [], [], 5)[0] == [theirs], bool(copies()))
                break
    """
    succeeds(lab.run(source), "True True\n")


COUNTS_SIGNALS = """
    import asyncio, signal, sys, support
    async def main():
        seen = []
        for number in (signal.SIGINT, signal.SIGUSR1):
            asyncio.get_running_loop().add_signal_handler(number, seen.append, number.name)
        support.leak(2)
        print("ready", flush=True)
        while not seen:
            await asyncio.sleep(0.01)
        for number in range(250):
            support.kept.append(bytes(2000))
            await asyncio.sleep(0.002)
        print(seen)
    asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGINT), (os.killpg, signal.SIGINT), (os.kill, signal.SIGUSR1)]
)
def test_a_signal_arrives_once(lab, send, number):
    process = lab.start_stanch("run", lab.write(COUNTS_SIGNALS))
    assert process.stdout.readline() == "ready\n"
    send(process.pid, number)
    succeeds(lab.finish(process), f"['{number.name}']\n")


def test_ctrl_c_at_a_terminal_arrives_once(lab):
    terminal, device = pty.openpty()
    process = lab.start_stanch(
        "run",
        lab.write(COUNTS_SIGNALS),
        stdin=device,
        preexec_fn=lambda: os.close(os.open(os.ttyname(device), os.O_RDWR)),
    )
    assert process.stdout.readline() == "ready\n"
    os.write(terminal, b"\x03")
    succeeds(lab.finish(process, None), "['SIGINT']\n")
    os.close(terminal)
    os.close(device)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_fatal_signal_gives_a_diagnosis_and_the_same_status(lab, number):
    source = "import support; support.leak(3, seconds=4); print('ready', flush=True); support.leak(100)"
    process = lab.start_stanch("run", lab.write(source))
    assert process.stdout.readline() == "ready\n"
    os.killpg(process.pid, number)
    result = lab.finish(process)
    assert (result.status, result.verdict) == (-number, "leak")


TOOLS = {
    "tracemalloc": (
        "import tracemalloc",
        "tracemalloc.start(); held = bytes(5_000_000)",
        "ok = tracemalloc.get_traced_memory()[0] > 5e6; tracemalloc.stop()",
    ),
    "cProfile": (
        "import cProfile, pstats",
        "profile = cProfile.Profile(); profile.enable()",
        "last(); profile.disable(); names = {key[2] for key in pstats.Stats(profile).stats}\n"
        "ok = 'last' in names and 'sample' not in names",
    ),
    "setprofile": (
        "import sys",
        "seen = set(); sys.setprofile(lambda f, *_: seen.add(f.f_code.co_name))",
        "last(); ok = 'last' in seen",
    ),
    "coverage": (
        "import coverage",
        "measure = coverage.Coverage(data_file=None, config_file=False); measure.start()",
        "last(); measure.stop(); ok = 2 in measure.get_data().lines(__file__)",
    ),
    "memray": (
        "import memray",
        "tracker = memray.Tracker('own.bin'); tracker.__enter__()",
        "held = bytearray(5_000_000); tracker.__exit__(None, None, None)\n"
        "ok = any(r.size >= 5e6 for r in memray.FileReader('own.bin').get_allocation_records())",
    ),
}


@pytest.mark.parametrize(
    ("tool", "when"),
    [
        (tool, when)
        for tool in TOOLS
        for when in ("before", "started inside", "imported inside")
        if (tool, when) != ("memray", "started inside")
    ],
)
def test_the_programs_own_tools_work(lab, tool, when):
    load, start, check = TOOLS[tool]
    wait = "support.leak_until_traced()"
    opening = {"before": [load, start], "started inside": [load, wait, start], "imported inside": [wait, load, start]}[
        when
    ]
    lines = ["def last():\n    return 1", "import support", *opening, "support.leak(0, seconds=3)", check, "print(ok)"]
    succeeds(lab.run("\n".join(lines)), "True\n")


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="memray is safe beside audit hooks from 3.13")
def test_no_window_is_open_beside_an_audit_hook(lab):
    source = """
        import sys, support
        support.leak_until_traced()
        sys.addaudithook(lambda *_: None)
        print(any(support.kept.append(bytes(5000)) or support.is_traced() for _ in support.steps(7)))
    """
    result = lab.run(source)
    succeeds(result, "False\n")
    assert any("audit hook" in note for note in result.diagnosis["unseen"])


def test_forking_and_exiting_inside_a_window(lab):
    source = """
        import os, support, warnings
        warnings.simplefilter("error")
        support.leak_until_traced()
        if not os.fork():
            os._exit(support.is_traced())
        print(os.wait()[1])
        support.leak_until_traced()
    """
    result = lab.run(source)
    succeeds(result, "0\n")
    assert "memray" not in result.stderr.lower()
    assert "Warning" not in result.stderr


def test_a_program_that_closes_every_descriptor_keeps_its_new_files_clean(lab):
    source = """
        import os, support
        support.leak(1)
        os.closerange(3, 2000)
        own = os.open("own", os.O_RDWR | os.O_CREAT)
        for number in range(500, 1003):
            os.dup2(own, number) if number in (500, 501, 512, 1000, 1001, 1002) else None
        support.leak(4)
    """
    succeeds(lab.run(source), "")
    assert (lab.folder / "own").read_bytes() == b""


@pytest.mark.parametrize(
    "fault", ["lambda kept: 1 / 0", "lambda kept: ctypes.string_at(0)", "lambda kept: ctypes.PyDLL(None).pause()"]
)
def test_a_fault_in_the_probe_costs_only_evidence(lab, fault):
    source = f"""
        import ctypes, faulthandler, sys, support
        faulthandler.enable()
        sys.modules["stanch.probe.snapshot"].capture = {fault}
        support.leak(0, seconds=6)
        print("done")
    """
    result = lab.run(source)
    succeeds(result, "done\n")
    assert (result.verdict, result.finding["holder"]) == ("leak", None)
    assert any("snapshots" in note for note in result.diagnosis["unseen"])


def test_the_program_outlives_stanch_and_the_recording_is_readable(lab):
    source = """
        import sys, support
        support.leak(3, seconds=4)
        print("ready", flush=True)
        sys.stdin.readline()
        support.leak(0, seconds=1)
        print("alive", support.is_traced())
    """
    process = lab.start_stanch("run", lab.write(source), env={"TMPDIR": str(lab.folder)})
    assert process.stdout.readline() == "ready\n"
    process.kill()
    assert lab.finish(process, "\n").stdout == "alive False\n"
    assert lab.report().finding["holder"] == "support.kept[*]"


def test_a_leak_is_announced_while_the_program_runs_between_its_lines(lab):
    source = """
        import sys, support
        for number in support.steps(snapshots=100, pace=0.005):
            support.kept.append(f"{number:5000}")
            print("first half", end="", file=sys.stderr, flush=True)
            print(", second half", file=sys.stderr, flush=True)
    """
    log = lab.folder / "log"
    with log.open("w") as stderr:
        process = lab.start_stanch("run", lab.write(source), stderr=stderr)
    while "stanch: " not in log.read_text():
        assert process.poll() is None
        time.sleep(0.1)
    (notice,) = set(log.read_text().splitlines()[:-1]) - {"first half, second half"} or [
        log.read_text().splitlines()[-1]
    ]
    assert notice.startswith("stanch: LEAK")
