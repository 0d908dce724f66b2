"""Real programs that leak in a known place."""

import pytest


def diagnose(lab, setup, step, *options, snapshots=4):
    body = "\n".join(["import support", setup, "def main():", "    state = {'items': []}"])
    body += f"\n    for n in support.steps({snapshots}, seconds=5.5):\n        {step}\nmain()"
    return lab.stanch("run", *options, lab.write(body))


@pytest.mark.parametrize(
    ("setup", "step", "holder", "held"),
    [
        ("", "state['items'].append(bytearray(2000))", 'main() → state["items"][*]', "bytearray"),
        ("table = {}", "table[f'key {n}'] = f'{n:2000}'", "__main__.table[*]", "str"),
        (
            "class Server:\n    def __init__(self): self.log = []\nserver = Server()",
            "server.log.append(bytearray(2000))",
            "__main__.server.log[*]",
            "bytearray",
        ),
        (
            "class Slotted:\n    __slots__ = ['seen']\nthing = Slotted(); thing.seen = set()",
            "thing.seen.add(f'{n:2000}')",
            "__main__.thing.seen[*]",
            "str",
        ),
        (
            "def make():\n    memo = []\n    def remember(x): memo.append(x)\n    return remember\nremember = make()",
            "remember(bytearray(2000))",
            "__main__.remember → memo[*]",
            "bytearray",
        ),
        (
            "import functools\nclass Model:\n    @functools.lru_cache(None)\n    def embed(self, n): return bytearray(2000)\nmodel = Model()",
            "model.embed(n)",
            "Model.embed",
            "bytearray",
        ),
        (
            "import queue, threading\njobs = queue.Queue()\ndef work():\n    results = []\n"
            "    while True: results.append(bytearray(jobs.get()))\nthreading.Thread(target=work, daemon=True).start()",
            "jobs.put(2000)",
            "work() → results[*]",
            "bytearray",
        ),
        (
            "class Link:\n    def __init__(self, rest): self.rest, self.data = rest, bytearray(2000)\nchain = Link(None)",
            "chain.rest = Link(chain.rest)",
            "__main__.chain.rest…",
            "Link",
        ),
    ],
    ids=["local", "global", "attribute", "slot", "closure", "cache", "thread", "linked list"],
)
def test_the_holder_is_an_expression(lab, setup, step, holder, held):
    result = diagnose(lab, setup, step)
    assert (result.verdict, result.finding["holder"]) == ("leak", holder)
    assert held in result.finding["held"]


@pytest.mark.traces
def test_steps_give_the_rate_per_step_and_the_site_is_the_users_line(lab):
    setup = "import json\ndef handle(log, *, size=10_000): log.append(json.dumps('x' * size))"
    result = diagnose(lab, setup, "handle(state['items'])", "--step", "program:handle")
    assert result.finding["bytes_per_step"] == pytest.approx(10_000, rel=0.15)
    assert result.finding["site"][0] == "program.py:3 handle"
    assert result.finding["site"][1].startswith("json/__init__.py:")
    assert 0 < result.diagnosis["seconds_to_limit"] < result.diagnosis["limit_bytes"] / 1e5


@pytest.mark.parametrize(
    ("step", "kept_at", "evidence"),
    [
        ("kept.append(bytearray(5000))", ["program.py:4 <module>"], "running"),
        ("ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytearray(5000)))", [], "allocated"),
    ],
)
def test_by_default_allocations_are_traced_only_if_no_line_keeps_them(lab, step, kept_at, evidence):
    source = f"import ctypes, support\nkept = []\nfor n in support.steps(5, seconds=6):\n    {step}"
    finding = lab.run(source).finding
    assert (finding["kept_at"], finding["site_evidence"]) == (kept_at, evidence)


def test_a_view_counts_the_array_that_it_pins(lab):
    result = diagnose(lab, "import numpy", "state['items'].append(numpy.ones(5000)[:2])")
    assert result.finding["holder"] == 'main() → state["items"][*].base'
    assert result.finding["layer"] == "python"


def test_several_causes_are_ranked_by_bytes(lab):
    result = diagnose(
        lab, "few, many = [], []", "few.append(bytearray(9000)); many.extend(bytearray(200) for _ in range(9))"
    )
    assert [finding["holder"] for finding in result.diagnosis["findings"][:2]] == [
        "__main__.few[*]",
        "__main__.many[*]",
    ]


def test_containers_with_limits_are_bounded_before_they_are_full(lab):
    setup = "import collections\nrecent = [collections.deque(maxlen=10_000) for _ in range(5)]"
    result = diagnose(lab, setup, "recent[n % 5].append(bytearray(2000))")
    assert result.verdict == "bounded"
    assert result.finding["level_bytes"] == pytest.approx(103e6, rel=0.1)


def test_a_limit_that_does_not_fit_is_no_bound(lab):
    result = diagnose(
        lab, "import collections\nrecent = collections.deque(maxlen=10**12)", "recent.append(bytearray(2000))"
    )
    assert result.verdict == "leak"


def test_garbage_names_its_cycle(lab):
    setup = "import gc\ngc.disable()\nclass Parent: pass\nclass Child: pass"
    result = diagnose(lab, setup, "p = Parent(); p.child = Child(); p.child.parent = p; p.data = bytearray(5000)")
    assert result.verdict == "garbage"
    assert set(result.finding["held"].split(" ⇄ ")) == {"Parent", "Child"}


@pytest.mark.parametrize(
    ("made", "held"), [("[n, n]", "list"), ("f'{n}' + ' items'", "str"), ("n * 1000 + 300", "int")]
)
def test_a_reference_count_left_too_high(lab, made, held):
    setup = f"import ctypes\ndef call(n): ctypes.pythonapi.Py_IncRef(ctypes.py_object({made}))"
    result = diagnose(lab, setup, "for _ in range(20): call(n)")
    assert result.verdict == "leak"
    assert result.finding["holder"].startswith("native code")
    assert held in result.finding["held"]
    assert result.finding["site"][0] == "program.py:3 call"


def test_a_native_leak_names_its_library(lab):
    setup = "import ctypes, ctypes.util\nsqlite = ctypes.CDLL(ctypes.util.find_library('sqlite3'))"
    result = diagnose(lab, setup, "sqlite.sqlite3_malloc(5000)")
    assert (result.verdict, result.finding["layer"], result.finding["holder"]) == ("leak", "native", "native code")
    assert "sqlite3" in result.finding["held"]


def test_threads_that_pile_up(lab):
    setup = "import threading\ndef wait(): threading.Event().wait()\ndef start(): threading.Thread(target=wait, daemon=True).start()"
    result = diagnose(lab, setup, "n % 20 or start()")
    assert (result.verdict, result.finding["layer"]) == ("leak", "threads")
    assert "__main__.wait" in result.finding["held"]
    assert result.finding["site"][0] == "program.py:4 start"


def test_descriptors_that_pile_up(lab):
    result = diagnose(lab, "import os\ndef start(): os.open(__file__, os.O_RDONLY)", "n % 20 or start()")
    assert (result.verdict, result.finding["layer"], result.finding["held"]) == (
        "leak",
        "descriptors",
        "descriptors (file)",
    )
    assert result.finding["site"][0] == "program.py:3 start"
    assert result.finding["seconds_to_descriptor_limit"] > 0


@pytest.mark.parametrize(("work", "verdict"), [("time.sleep(0.01)", "backlog"), ("time.sleep(1000)", "leak")])
def test_a_queue_is_a_backlog_only_while_it_is_served(lab, work, verdict):
    setup = f"import queue, threading, time\njobs = queue.Queue()\ndef work():\n    while jobs.get(): {work}\n"
    result = diagnose(lab, setup + "threading.Thread(target=work, daemon=True).start()", "jobs.put(bytearray(5000))")
    assert (result.verdict, result.finding["holder"]) == (verdict, "__main__.jobs.queue[*]")


def test_an_executors_queue_is_a_backlog(lab):
    setup = "import concurrent.futures, time\npool = concurrent.futures.ThreadPoolExecutor(1)\ndef work(data): time.sleep(0.004)"
    result = diagnose(lab, setup, "pool.submit(work, bytearray(5000))")
    assert result.verdict == "backlog"
    assert result.finding["holder"].startswith("__main__.pool._work_queue")


@pytest.mark.parametrize(
    ("wait", "verdict"), [("await never.wait()", "leak"), ("async with turn: await asyncio.sleep(0.02)", "backlog")]
)
@pytest.mark.traces
def test_tasks_that_pile_up(lab, wait, verdict):
    source = f"""
        import asyncio, support
        async def handle(never, turn, data):
            {wait}
        async def main():
            never, turn, tasks = asyncio.Event(), asyncio.Semaphore(), set()
            for n in support.steps(4, seconds=4):
                task = asyncio.create_task(handle(never, turn, bytearray(3000)))
                tasks.add(task)
                task.add_done_callback(tasks.discard)
                await asyncio.sleep(0)
        asyncio.run(main())
    """
    result = lab.run(source)
    assert result.verdict == verdict
    assert result.finding["holder"].startswith("main() → ")
    assert "program.py:8 main" in result.finding["site"]


def test_free_heap_is_the_allocators(lab):
    source = """
        import ctypes, support
        libc = ctypes.CDLL(None)
        libc.malloc.restype = libc.realloc.restype = ctypes.c_void_p
        pin = None
        for n in support.steps(0, seconds=4, pace=0.01):
            blocks = [ctypes.memset(libc.malloc(50_000), 1, 50_000) for _ in range(min(n * 4, 1200))]
            if n <= 300:
                pin = ctypes.c_void_p(libc.malloc(60_000)), pin and libc.free(pin[0])
            for block in blocks:
                libc.free(ctypes.c_void_p(block))
    """
    result = lab.run(source.replace("libc = ", "ctypes.CDLL(None).mallopt(-1, 1 << 30); libc = "))
    assert (result.verdict, result.finding["holder"]) == ("allocator", "glibc's malloc")


def test_a_steady_program_after_a_heavy_start_up(lab):
    source = """
        import time, support
        def load():
            return [bytearray(50_000) for _ in support.steps(0, seconds=1.5)]
        model = load()
        for n in support.steps(0, seconds=4):
            [str(i) for i in range(2000)]
    """
    result = lab.run(source)
    assert result.verdict == "steady"
    assert 0 < result.diagnosis["smallest_visible_bytes_per_second"] < 1e6


def test_a_short_program_is_inconclusive(lab):
    result = lab.run("print('hello')")
    assert (result.verdict, result.stdout) == ("inconclusive", "hello\n")
    assert "ten seconds" in result.diagnosis["advice"]
