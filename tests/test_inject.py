"""Loading the probe into a process that is already running."""

import contextlib
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from stanch.model.errors import StanchError
from stanch.model.records import Run
from stanch.recording.writer import Writer
from stanch.supervisor import inject
from stanch.supervisor.evidence.investigator import Depth
from stanch.supervisor.inject import planning, stub
from stanch.supervisor.tree import Supervisor

pytestmark = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="needs x86-64 Linux")

SYSTEM_PYTHON = "/usr/bin/python3"
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
WAITING_MAIN = """
    import _thread, sys, time
    kept = []
    def work():
        print("ready", flush=True)
        for n in range(20_000):
            kept.append(f"{n:5000}"); time.sleep(0.002)
    _thread.start_new_thread(work, ())
    sys.stdin.read()
    import gc, threading
    print(threading.current_thread() is threading.main_thread(), gc.isenabled(), [n for n in dir() if "__" not in n])
"""


def start(lab, source, *launcher):
    process = lab.start([*(launcher or [sys.executable]), lab.write(source)])
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    return process


def needs(*command):
    if not shutil.which(command[0]) or subprocess.run(command, check=False, capture_output=True).returncode:
        pytest.skip(f"cannot run {command}")


@contextlib.contextmanager
def injected(pid):
    supervisor = Supervisor(Writer(None, Run("program", "")), Depth(0, 0))
    try:
        watcher = supervisor.attach(pid)[pid]
        inject.inject(pid, supervisor.shared_folder, lambda: watcher.is_linked)
        yield
    finally:
        supervisor.finish()


def test_the_stub_is_what_its_listing_says(tmp_path):
    needs("as", "--version")
    lines = [line.split(maxsplit=1)[1] for line in stub.LISTING.strip().splitlines() if not line.startswith("#")]
    (tmp_path / "stub.s").write_text("\n".join([".intel_syntax noprefix", *lines, ""]))
    subprocess.run(["as", "-o", "stub.o", "stub.s"], cwd=tmp_path, check=True)
    assert stub.CODE in (tmp_path / "stub.o").read_bytes()


def test_the_holder_is_named_while_the_main_thread_only_waits(lab):
    process = start(lab, WAITING_MAIN)
    result = lab.stanch("attach", "--inject", "--fail-on", "leak", str(process.pid))
    assert (result.status, result.finding["holder"]) == (1, "__main__.kept[*]")
    while len(os.listdir(f"/proc/{process.pid}/task")) > 2 or psutil.Process(process.pid).children():
        time.sleep(0.01)
    assert process.communicate() == ("True True ['_thread', 'gc', 'kept', 'sys', 'threading', 'time', 'work']\n", "")


def test_another_users_other_python_in_a_container(lab):
    """From outside it, and as a debug container that shares only its process ids."""
    setup = f"cp program.py /dev/shm/{lab.folder.name}; mount -t tmpfs -o ro none /tmp; cd /; exec 3</dev/shm/{lab.folder.name};"
    setup += f'rm /dev/shm/{lab.folder.name}; mount -t tmpfs none /dev/shm; cat <&3 >/dev/shm/app.py; exec "$@" /dev/shm/app.py'
    container = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-ec", setup, "sh", *AS_NOBODY, SYSTEM_PYTHON]
    needs(
        "unshare",
        "--pid",
        "--fork",
        "--mount-proc",
        *AS_NOBODY,
        SYSTEM_PYTHON,
        "-c",
        "import sys; sys.stdlib_module_names",
    )
    lab.write(WAITING_MAIN)
    launcher = lab.start(container)
    assert launcher.stdout.readline() == "ready\n"
    (target,) = psutil.Process(launcher.pid).children()
    result = lab.stanch("attach", "--inject", str(target.pid))
    assert (result.finding["holder"], result.finding["pids"]) == ("__main__.kept[*]", [target.pid])
    # The capabilities are those of `kubectl debug --profile=general`: a runtime's defaults, and SYS_PTRACE.
    rights = "--bounding-set=-all,+chown,+dac_override,+fowner,+kill,+setuid,+setgid,+sys_ptrace"
    debug = ["nsenter", "--pid", "--target", str(target.pid), "unshare", "--mount-proc", "setpriv", rights]
    attach = [sys.executable, "-m", "stanch", "attach", "--inject", "--json", "diagnosis.json", "1"]
    assert lab.finish(lab.start(debug + attach)).finding["holder"] == "__main__.kept[*]"
    assert os.listdir(f"/proc/{target.pid}/root/dev/shm") == ["app.py"]
    refused = lab.finish(lab.start([*debug[:-1], "--bounding-set=-sys_ptrace", *attach]))
    assert refused.status == 2
    assert "lacks CAP_SYS_PTRACE" in refused.stderr


@pytest.mark.parametrize(
    "wait",
    ["signal.pause()", "ctypes.CDLL(None).sleep(100)", "select.select([], [], [], 100)", "os.read(0, 1)"],
)
def test_a_wait_goes_on_and_a_signal_still_ends_it(lab, wait):
    source = f"""
        import ctypes, os, select, signal, sys
        def end(*_):
            os.setuid(os.getuid())  # This waits for every thread.
            print(signal.pthread_sigmask(0, []))
            sys.exit()
        signal.signal(signal.SIGUSR1, end); signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        print("ready", flush=True)
        {wait}
        print("woken")
    """
    process = start(lab, source)
    with injected(process.pid):
        process.send_signal(signal.SIGUSR1)
        assert process.wait(30) == 0
    assert process.stdout.read() == "{<Signals.SIGUSR2: 12>}\n"


def test_a_running_thread_keeps_its_registers_and_its_gc(lab):
    source = """
        import gc, signal, sys
        gc.disable(); signal.signal(signal.SIGUSR1, lambda *_: sys.exit(gc.isenabled()))
        total = lambda: sum([(n + 0.5) * 1.1 / 3.3 for n in range(5000)])
        expected = total(); print("ready", flush=True)
        while total() == expected: pass
        print("changed")
    """
    process = start(lab, source)
    for _ in range(4):
        with injected(process.pid):
            pass
    process.send_signal(signal.SIGUSR1)
    assert (process.communicate(), process.returncode) == (("", ""), 0)


def test_a_process_that_gevent_has_patched(lab):
    pytest.importorskip("gevent")
    source = """
        import gevent.monkey; gevent.monkey.patch_all()
        import support
        print("ready", flush=True)
        for n in support.steps(0, seconds=50): support.kept.append(f"{n:5000}")
    """
    assert lab.stanch("attach", "--inject", str(start(lab, source).pid)).finding["holder"] == "support.kept[*]"


ALLOW_ALL = "f = ctypes.c_uint64(0x7FFF0000 << 32 | 6); libc.prctl(38, 1, 0, 0, 0); libc.prctl(22, 2, (ctypes.c_size_t * 2)(1, ctypes.addressof(f)))"
WAIT = "print('ready', flush=True); sys.stdin.read()"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (f"libc.ptrace(0, 0, 0, 0); {WAIT}", "is tracing it"),
        (f"{ALLOW_ALL}; {WAIT}", "seccomp filter"),
        (f"import resource; resource.setrlimit(resource.RLIMIT_AS, (200 << 20,) * 2); {WAIT}", "RLIMIT_AS"),
        (f"open('resource.py', 'w').write('print(1)'); {WAIT}", "hides the standard library's `resource`"),
        (f"sys.modules['stanch'] = sys; sys.__version__ = '0'; {WAIT}", "another version of stanch"),
        (
            "lock = ctypes.create_string_buffer(64); libc.pthread_mutex_lock(lock); print('ready', flush=True); libc.pthread_mutex_lock(lock)",
            "every thread was inside native code",
        ),
    ],
)
def test_what_is_not_safe_is_refused(lab, monkeypatch, source, reason):
    monkeypatch.setattr(planning, "_PATIENCE_SECONDS", 1.0 if "native" in reason else 10.0)
    process = start(lab, f"import ctypes, sys; libc = ctypes.CDLL(None); {source}")
    while psutil.Process(process.pid).status() != psutil.STATUS_SLEEPING:
        time.sleep(0.01)
    with pytest.raises(StanchError, match=re.escape(reason)), injected(process.pid):
        pass
    if "native" not in reason:
        assert (process.communicate(), process.returncode) == (("", ""), 0)


def test_a_stopped_process_is_refused_and_stays_stopped(lab):
    process = psutil.Process(start(lab, f"import sys; {WAIT}").pid)
    process.suspend()
    result = lab.stanch("attach", "--inject", str(process.pid))
    assert (result.status, process.status()) == (2, psutil.STATUS_STOPPED)
    assert "it is stopped" in result.stderr
    assert not Path(lab.folder, "recording.db").exists()


def test_a_program_that_is_not_python_is_refused(lab):
    process = lab.start(["sh", "-c", "echo ready; read line"])
    process.stdout.readline()
    with pytest.raises(StanchError, match="not CPython"), injected(process.pid):
        pass


def test_a_fork_while_the_probe_loads_keeps_its_gc_and_its_imports(lab):
    source = """
        import gc, os, select, sys
        print("ready", flush=True)
        while "stanch.probe" not in sys.modules: select.select([], [], [], 0.0002)
        if not os.fork():
            import ctypes, threading
            print(gc.isenabled(), threading.current_thread() is threading.main_thread(), flush=True)
            os._exit(0)
        os.wait(); sys.stdin.read()
    """
    process = start(lab, source)
    with injected(process.pid):
        assert process.stdout.readline() == "True True\n"


def test_where_only_an_ancestor_may_trace(lab, monkeypatch):
    def refuse(plan):
        raise PermissionError

    monkeypatch.setattr(inject, "_trace_in_child", refuse)
    shell = start(lab, f"import sys; {WAIT}", "sh", "-c", '"$@"; echo $?', "sh", sys.executable)
    (grandchild,) = psutil.Process(shell.pid).children()
    with injected(grandchild.pid):
        assert grandchild.num_threads() > 1
    assert shell.communicate() == ("0\n", "")


def test_a_loop_over_the_module_table_is_not_broken(lab):
    source = """
        import select, sys
        print("ready", flush=True)
        for number, name in enumerate(sys.modules):
            if number == 3: select.select([], [], [], 1.5)
        sys.stdin.read()
    """
    process = start(lab, source)
    with injected(process.pid):
        pass
    assert (process.communicate(), process.returncode) == (("", ""), 0)
