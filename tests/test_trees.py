"""Process trees, and machines that lack something."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

WORKERS = """
    import multiprocessing, support, sys
    def work(leaks):
        seen = []
        for n in support.steps(snapshots=7, seconds=5):
            if leaks:
                seen.append(bytearray(3000))
    if __name__ == "__main__":
        context = multiprocessing.get_context(sys.argv[1])
        workers = [context.Process(target=work, args=[leaks]) for leaks in (True, False, True)]
        [worker.start() for worker in workers]
        print(workers[0].pid, workers[2].pid)
        [worker.join() for worker in workers]
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_workers_that_grow_are_named_and_grouped(lab, method):
    result = lab.run(WORKERS, method)
    assert (result.verdict, result.finding["holder"]) == ("leak", "work() → seen[*]")
    assert sorted(result.finding["pids"]) == sorted(map(int, result.stdout.split()))


def test_a_module_and_a_command_on_the_path(lab):
    lab.write("import support, sys; support.leak(3, 3); print(sys.argv[1:])", "serve.py")
    result = lab.stanch("run", "-m", "serve", "--json", "x")
    assert (result.stdout, result.finding["holder"]) == ("['--json', 'x']\n", "support.kept[*]")
    (lab.folder / "recording.db").unlink()
    result = lab.stanch("run", "sh", "-c", f"{sys.executable} serve.py; exit 4")
    assert (result.status, result.finding["process"], result.finding["holder"]) == (4, "serve.py", "support.kept[*]")


def test_copy_on_write_in_a_forked_worker_is_bounded(lab):
    source = """
        import os, time
        rows = [f"{n:300}" for n in range(200_000)]
        if not os.fork():
            for start in range(0, len(rows), 100):
                sum(map(len, rows[start : start + 100]))
                time.sleep(0.002)
            os._exit(0)
        os.wait()
    """
    result = lab.run(source)
    assert result.verdict == "bounded"
    assert "copy-on-write" in result.finding["holder"]


LEAKING_CHILD = "import support\nfor n in support.steps(%d, seconds=5): support.kept.append(b'x' * (20_000 + n))"


def test_a_start_script_that_replaces_pythonpath_keeps_the_holder(lab):
    lab.write(LEAKING_CHILD % 8, "child.py")
    result = lab.stanch("run", "sh", "-c", f"PYTHONPATH=. exec {sys.executable} child.py")
    assert (result.status, result.verdict, result.finding["holder"]) == (0, "leak", "support.kept[*]")


def test_a_child_that_can_have_no_probe_is_metered_from_outside_and_the_cause_is_given(lab):
    lab.write(
        "import resource; resource.setrlimit(resource.RLIMIT_AS, (250 << 20,) * 2)\n" + LEAKING_CHILD % 0, "child.py"
    )
    result = lab.run("import subprocess, sys; subprocess.run([sys.executable, '-E', 'child.py'])")
    assert (result.verdict, result.finding["process"]) == ("leak", "child.py")
    assert any("PYTHONPATH" in note and "RLIMIT_AS" in note for note in result.diagnosis["unseen"])


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_worker_that_becomes_another_user_keeps_the_holder(lab):
    source = """
        import os, signal, support
        if not (worker := os.fork()):
            os.setgid(65534); os.setuid(65534)
            for n in support.steps(0, seconds=50): support.kept.append(f"{n:5000}")
        list(support.steps(4, seconds=5, pace=0.1))
        os.kill(worker, signal.SIGTERM); os.wait()
    """
    assert lab.run(source).finding["holder"] == "support.kept[*]"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_another_users_process_outside_the_tree_is_turned_away(lab):
    program = lab.write("import os; print(os.environ['STANCH_ADDRESS'], flush=True); input()")
    address = lab.start_stanch("run", program).stdout.readline().strip()
    source = f"""
        import os
        from stanch.supervisor.remote import Remote
        os.setuid(65534)
        try: Remote({address!r}).recording()
        except (EOFError, ConnectionError): print("turned away")
    """
    assert lab.finish(lab.start([sys.executable, lab.write(source, "stranger.py")])).stdout == "turned away\n"
    lab.finish(lab.processes[0], "\n")


def test_workers_that_die_are_reported(lab):
    source = """
        import os, signal, time
        for end in lambda: os.kill(os.getpid(), signal.SIGKILL), lambda: os._exit(3), lambda: os._exit(0):
            if not os.fork():
                time.sleep(2.5); end()
        time.sleep(4)
    """
    notes = [note.rpartition(": ")[2] for note in lab.run(source).diagnosis["unseen"] if "(pid " in note]
    assert sorted(notes) == ["it exited with status 3.", "it was killed by SIGKILL."]


def test_under_gvisor(lab):
    sandbox = ["runsc", "--network=none", "--ignore-cgroups", f"--root={lab.folder / 'state'}", "do"]
    if not shutil.which("runsc") or subprocess.run([*sandbox, "true"], check=False).returncode:
        pytest.skip("needs gVisor")
    command = [
        sys.executable,
        "-m",
        "stanch",
        "run",
        "--output",
        "recording.db",
        lab.write("import support; support.leak(5, 6)"),
    ]
    report = lab.finish(lab.start(sandbox + command)).stderr
    assert "LEAK" in report
    assert "support.kept[*]" in report


@pytest.mark.traces
def test_a_python_without_stanch_or_memray_still_gives_the_holder(lab):
    venv.create(lab.folder / "bare", symlinks=True)
    result = lab.stanch("run", "bare/bin/python", lab.write("import support; support.leak(4, 4)"))
    assert result.finding["holder"] == "support.kept[*]"
    assert any("memray is not installed" in note for note in result.diagnosis["unseen"])


def test_without_mallinfo2(lab):
    source = "import support, sys; sys.modules['stanch.probe.sampler']._mallinfo2 = None\n"
    result = lab.run(source + "for n in support.steps(4, 4): support.kept.append(f'{n:20000}')")
    assert (result.verdict, result.finding["holder"]) == ("leak", "support.kept[*]")
    assert any("malloc's figures" in note for note in result.diagnosis["unseen"])


def test_without_proc(lab):
    hide = ["unshare", "--mount", "--map-root-user", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*hide, "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    program = lab.write("import support; support.leak(4, 4)")
    command = [sys.executable, "-m", "stanch", "run", "--json", "diagnosis.json", "--output", "recording.db", program]
    result = lab.finish(lab.start(hide + command))
    assert (result.status, result.verdict, result.finding["holder"]) == (0, "leak", "support.kept[*]")
    assert any("/proc" in note for note in result.diagnosis["unseen"])


def test_short_lived_children_are_not_recorded(lab):
    result = lab.run("import subprocess\nfor _ in range(100): subprocess.run(['sleep', '0.01'])")
    assert result.diagnosis["processes"] == 1


@pytest.fixture
def memory_cgroup():
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    names = [line.split(":")[2] for line in lines if ":memory:" in line]
    folder = Path(f"/sys/fs/cgroup/memory{''.join(names)}/stanch-test-{os.getpid()}")
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("needs a writable version 1 memory cgroup")
    (folder / "memory.limit_in_bytes").write_text(str(400 << 20))
    (folder / "memory.swappiness").write_text("0")
    yield folder
    folder.rmdir()


def test_an_out_of_memory_kill_leaves_a_diagnosis(memory_cgroup, lab):
    source = "import support\nfor n in support.steps(0, seconds=40): support.kept.append(b'x' * (120_000 + n))"
    result = lab.run(source, preexec_fn=lambda: (memory_cgroup / "cgroup.procs").write_text("0"))
    assert (result.status, result.verdict, result.finding["holder"]) == (-9, "leak", "support.kept[*]")
    assert result.diagnosis["out_of_memory"]
    assert (result.diagnosis["limit_source"], result.diagnosis["limit_bytes"]) == ("cgroup", 400 << 20)
    assert lab.report().diagnosis == result.diagnosis


def test_a_program_close_to_its_limit_is_not_killed_by_a_snapshot(memory_cgroup, lab):
    source = "import support\nballast = [[n] for n in range(2_900_000)]\nsupport.leak(0, seconds=6)\nprint('alive')"
    result = lab.run(source, preexec_fn=lambda: (memory_cgroup / "cgroup.procs").write_text("0"))
    assert (result.status, result.stdout, result.verdict) == (0, "alive\n", "leak")
    assert any("too little memory" in note for note in result.diagnosis["unseen"])
