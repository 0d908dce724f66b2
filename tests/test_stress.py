"""Programs of unusual shapes still get their holder."""

import psutil
import pytest

LEAK = "support.leak(4, seconds=5)"


@pytest.mark.parametrize(
    "source",
    [
        f"import threading\nfor _ in range(500): threading.Thread(target=threading.Event().wait, daemon=True).start()\n{LEAK}",
        f"import gc\nsupport.kept.append([])\ngc.freeze()\n{LEAK}",
        f"import gc\ngc.disable()\n{LEAK}",
        f"chain = None\nfor _ in range(300_000): chain = [chain]\n{LEAK}",
        f"table = {{f'{{n}}': [n] for n in range(300_000)}}\n{LEAK}",
        f"import os, sys\nsys.argv[1:] or (support.leak(1), os.execv(sys.executable, [sys.executable, __file__, 'again']))\n{LEAK}",
        f"import os\nif os.fork(): os.wait(); os._exit(0)\nos.setsid(); os.chdir('/'); os.closerange(3, 2000)\n{LEAK}",
        f"import threading\nthreading.Thread(target=lambda: {LEAK}).start()",
    ],
    ids=["500 threads", "frozen", "no gc", "deep list", "large dict", "exec", "daemon", "main thread ends first"],
)
def test_the_holder_is_named(lab, source):
    result = lab.run("import support\n" + source)
    assert (result.status, result.verdict, result.finding["holder"]) == (0, "leak", "support.kept[*]")


def test_gevent(lab):
    pytest.importorskip("gevent")
    source = (
        f"from gevent import monkey; monkey.patch_all()\nimport gevent, support\ngevent.spawn(lambda: {LEAK}).get()"
    )
    result = lab.run(source)
    assert (result.status, result.verdict, result.finding["holder"]) == (0, "leak", "support.kept[*]")


def test_no_copy_outlives_a_killed_stanch(lab):
    source = """
        import glob, sys, support
        ballast = [[number] for number in range(2_000_000)]
        for number in support.steps(snapshots=100):
            support.kept.append(bytes(20_000))
            if copies := "".join(open(path).read() for path in glob.glob("/proc/self/task/*/children")):
                break
        print(copies, flush=True)
        sys.stdin.readline()
        print("alive")
    """
    process = lab.start_stanch("run", lab.write(source), env={"TMPDIR": str(lab.folder)})
    copy = psutil.Process(int(process.stdout.readline().split()[-1]))
    process.kill()
    copy.wait(30)
    assert lab.finish(process, "\n").stdout == "alive\n"


def test_signals_to_the_whole_group_cost_no_trace(lab):
    source = """
        import os, signal, support
        signal.signal(signal.SIGUSR1, lambda *_: None)
        for number in support.steps(5, seconds=5):
            support.kept.append(bytes(2000))
            if number % 50 == 0:
                os.killpg(0, signal.SIGUSR1)
        support.time.sleep(0.5)
    """
    result = lab.run(source)
    assert (result.status, result.verdict, result.diagnosis["unseen"]) == (0, "leak", [])
