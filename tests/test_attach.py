import os
import signal
import sys
import time

import psutil
import pytest

from stanch.supervisor.system import outside

SERVER = """
    import sys, support
    print("ready", flush=True)
    for n in support.steps(0, seconds=50):
        support.kept.append(f"{n:5000}")
"""


def connections(pid, kind):
    process = psutil.Process(pid)
    return (getattr(process, "net_connections", None) or process.connections)(kind)  # Renamed in psutil 6.


def start(lab, source=SERVER):
    process = lab.start([sys.executable, lab.write(source)])
    assert process.stdout.readline() == "ready\n"
    return process


def test_a_process_without_the_probe_gets_a_verdict(lab):
    result = lab.stanch("attach", str(start(lab).pid))
    assert (result.status, result.verdict, result.finding["holder"]) == (0, "leak", None)


def test_a_process_with_the_probe_gets_the_whole_diagnosis(lab):
    source = "import os, support; support.leak(4, 4); print(os.getpid(), flush=True); support.leak(100)"
    run = lab.start([sys.executable, "-m", "stanch", "run", "--output", "recording.db", lab.write(source)])
    pid = run.stdout.readline().strip()
    assert not connections(int(pid), "inet") + connections(run.pid, "inet")
    result = lab.stanch("attach", "--output", "copy.db", pid)
    assert result.finding["holder"] == "support.kept[*]"
    assert lab.stanch("report", "copy.db").diagnosis == result.diagnosis


def test_there_is_no_such_process(lab):
    result = lab.stanch("attach", "99999999")
    assert (result.status, result.stderr) == (2, "stanch: there is no process 99999999\n")


WORKERS = """
    import os, stanch, support
    app = stanch.WSGIMiddleware(lambda environ, start: support.kept.append(bytearray(9000)))
    for _ in range(2):
        if not os.fork():
            for n in support.steps(0, seconds=50):
                app({}, None)
                if n % 500 == 499 and any(finding.holder for finding in app.diagnosis.findings):
                    os.write(1, b"%d\\n" % os.getpid())
    os.wait(); os.wait()
"""


def test_a_master_covers_the_probes_of_its_workers_and_their_deaths(lab):
    master, workers = lab.start([sys.executable, lab.write(WORKERS)]), set()
    while len(workers) < 2:
        workers.add(int(master.stdout.readline()))
    attach = lab.start_stanch("attach", "--duration", "4", str(master.pid))
    while len(connections(attach.pid, "unix")) < 3:  # Its listener, and a visit to each.
        time.sleep(0.05)
    time.sleep(2)
    os.kill(victim := min(workers), signal.SIGKILL)
    result = lab.finish(attach)
    assert (result.finding["holder"], set(result.finding["pids"])) == ("support.kept[*]", workers)
    assert result.diagnosis["processes"] == 3
    assert any(f"(pid {victim})" in note for note in result.diagnosis["unseen"])
    assert lab.report().diagnosis == result.diagnosis


@pytest.mark.parametrize("title", ["worker secret", "python secret.py", "python -m secret"])
def test_a_process_title_is_kept_out(lab, title):
    pytest.importorskip("setproctitle")
    process = start(
        lab, f"import setproctitle; setproctitle.setproctitle({title!r}); print('ready', flush=True); input()"
    )
    result = lab.finish(lab.start([sys.executable, "-m", "stanch", "attach", "--duration", "0.2", str(process.pid)]))
    assert "secret" not in result.stdout
    assert b"secret" not in (lab.folder / "stanch-python.db").read_bytes()


def test_the_peak_and_the_address_space_are_read(lab):
    source = "import resource; resource.setrlimit(resource.RLIMIT_AS, (1 << 32, 1 << 33)); b'x' * 90_000_000\n"
    seen = outside.of(start(lab, source + "print('ready', flush=True); input()").pid)
    values = seen.read(forked=False, is_copied=False)
    assert values["peak_bytes"] > 90e6 > values["address_space_bytes"] > values["file_bytes"] > 1e6
    assert seen.address_space_limit() == 1 << 32
