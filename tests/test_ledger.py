"""Real processes that plant known sizes, and the accounts that their ledgers give."""

import ctypes.util
import os
import sys
from unittest.mock import patch

import numpy as np
import pytest
from conftest import Lab
from hypothesis import given
from hypothesis import strategies as st

from stanch.analysis.heap.expressions import express, path_to
from stanch.recording.reader import read

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="blocks are read on Linux")

PAGE_OVERHEAD = 4384 / 4092  # The chunk that SQLite takes for a page, to the data in it.

PLANTS = """
    import ctypes, gc, mmap, sqlite3, threading, numpy, support
    gc.disable()
    libc, cpp = ctypes.CDLL(None), ctypes.CDLL("libstdc++.so.6")
    libc.malloc.restype = ctypes.c_void_p

    def block(size, first_word=0):
        address = ctypes.memset(libc.malloc(size), 0, size)
        ctypes.c_size_t.from_address(address).value = first_word
        return address

    def chain(count, size):
        links = [0]
        for _ in range(count):
            links.append(block(size, links[-1]))
        return links

    def database(size):
        connection = sqlite3.connect(":memory:")
        connection.execute(f"create table t as select zeroblob({size})")
        return connection

    def plant_lost():
        for _ in range(3000):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytearray(2000)))
            cpp._ZNSt13runtime_errorC1EPKc(ctypes.c_void_p(block(1000)), b"")
        # A word that is left over in an innocent block points into the middle of a lost chain.
        return ctypes.c_void_p(block(64, chain(8000, 600)[7000]))

    def plant_chain():
        links = chain(10_000, 900)
        return ctypes.c_void_p(block(48, block(80, links[-1]))), ctypes.c_void_p(links[9000])

    class Cycle:
        def __init__(self):
            self.me, self.database = self, database(7_000_000)

    def in_thread(started):
        scratch = database(3_000_000)
        started.set()
        threading.Event().wait()

    # M_PERTURB wipes reused memory, so that the only left-over pointers are the planted ones, in every heap layout.
    libc.mallopt(-6, 0x55)
    small, large = database(5_000_000), database(20_000_000)
    innocent = plant_lost()
    owner, bystander = plant_chain()
    mapped = mmap.mmap(-1, 4_000_000)
    mapped.write(bytes(4_000_000))
    Cycle()
    threading.Thread(target=in_thread, args=[started := threading.Event()], daemon=True).start()
    started.wait()
    libc.mallopt(-6, 0)
    reserved = numpy.empty(50_000_000, "u1")
    reserved[:32_000_000] = 1
    for address in [block(100) for _ in range(60_000)]:
        libc.free(ctypes.c_void_p(address))
    for _ in support.steps(support.count('snapshot') + 4, seconds=0):  # Up to three may be under way already.
        support.kept.append(bytearray(2000))
"""


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("planted"))
    result = lab.run(PLANTS, env={"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"})
    assert result.status == 0, result.stderr
    (history,) = read(lab.folder / "recording.db").histories
    return history


def sizes(snapshot):
    nodes = snapshot.nodes
    named = {express(path_to(nodes, index)): node.total_bytes for index, node in enumerate(nodes) if not node.root}
    return named | {f"{node.root} {node.label}": node.total_bytes for node in nodes if node.root}


def test_each_owner_has_what_was_planted(planted):
    snapshot = planted.snapshots[-1]
    found = sizes(snapshot)
    expected = {
        "__main__.small": 5e6 * PAGE_OVERHEAD,
        "__main__.large": 20e6 * PAGE_OVERHEAD,
        "__main__.owner": 9e6,
        "__main__.reserved": 32e6,
        "__main__.mapped": 4e6,
        "in_thread() → scratch": 3e6 * PAGE_OVERHEAD,
        "garbage Cycle": 7e6 * PAGE_OVERHEAD,
        "lost bytearray": 6e6,
        "lost std::runtime_error": 3e6,
        "lost native blocks": 4.8e6,
    }
    assert {name: found.get(name) for name in expected} == pytest.approx(expected, rel=0.1)
    assert found.get("__main__.innocent", 0) + found.get("__main__.bystander", 0) < 10_000

    whole = sum(node.total_bytes for node in snapshot.nodes if node.root not in ("", "files", "shared"))
    resident = next(s.meters["resident_bytes"] for s in planted.samples if s.seconds >= snapshot.seconds)
    assert whole - found["__main__.mapped"] == pytest.approx(resident, rel=0.03)


def test_a_process_without_a_probe_tells_its_types_and_not_the_names_it_made(lab):
    source = """
        import os, time
        class Ticket:
            def __init__(self): self.body = Made(20_000)
        Made = type(os.environ["TOKEN"] + "Body", (bytearray,), {})
        print("ready", flush=True)
        tickets = [(time.sleep(0.005), Ticket())[1] for _ in range(6000)]
    """
    process = lab.start([sys.executable, lab.write(source)], env={"TOKEN": "hunter2"})
    process.stdout.readline()
    result = lab.stanch("attach", "--duration", "8", str(process.pid))
    assert (result.verdict, result.finding["holder"]) == ("leak", None)
    assert set(result.finding["held"].split(", ")) >= {"Ticket", "bytearray"}
    assert "hunter2" not in repr(read(lab.folder / "recording.db"))


@pytest.mark.skipif(not ctypes.util.find_library("jemalloc"), reason="needs jemalloc")
def test_a_preloaded_allocator_has_an_account_and_objects_keep_their_holder(lab):
    source = "import support\nfor n in support.steps(4, seconds=5): support.kept.append(bytearray(10_000))"
    result = lab.run(source, env={"LD_PRELOAD": ctypes.util.find_library("jemalloc")})
    assert (result.verdict, result.finding["holder"]) == ("leak", "support.kept[*]")
    assert any(account["holder"].startswith("jemalloc in") for account in result.diagnosis["accounts"])


def test_a_copy_keeps_no_lock_and_has_its_own_name(lab):
    source = """
        import fcntl, glob, mmap, support
        open("data", "wb").write(bytes(4096))
        refused, names = 0, set()
        for n in support.steps(snapshots=4, pace=0):
            support.kept.append(bytearray(2000))
            with open("data", "r+b") as file, mmap.mmap(file.fileno(), 0):
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    refused += 1
                support.time.sleep(0.002)
            for children in glob.glob("/proc/self/task/*/children"):
                try:
                    names.update(open(f"/proc/{pid}/cmdline").read().rstrip("\\0") for pid in open(children).read().split())
                except OSError:
                    pass
        print(refused, "stanch-snapshot" in names)
    """
    assert lab.run(source).stdout == "0 True\n"


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="chroot needs root")
def test_a_copy_that_cannot_write_its_file_ends(lab):
    source = "import os, support; os.mkdir('jail'); os.chroot('jail'); support.leak(0, seconds=4)"
    result = lab.run(source)
    assert (result.status, result.verdict, result.finding["holder"]) == (0, "leak", None)


@given(
    st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=40),
    st.permutations(range(20)),
    st.integers(0, 3),
)
def test_a_block_goes_to_the_nearest_seed_and_of_two_to_the_earlier(edges, order, levels):
    from stanch.ledger.owners import NOBODY, spread
    from stanch.ledger.pointers import Pointers

    seeds = order[:3]
    expected, queue = {seed: seed for seed in seeds}, list(seeds)
    for source in queue:
        for target in [target for start, target in sorted(edges) if start == source]:
            if target not in expected:
                expected[target] = expected[source]
                queue.append(target)
    sources, targets = np.array(sorted(edges), np.int32).reshape(-1, 2).T
    owners = np.array([block if block in seeds else NOBODY for block in range(20)])
    with patch("stanch.ledger.owners._LEVELS_ONE_BY_ONE", levels):
        spread(owners, Pointers(sources, targets, sources >= 0, sources >= 0), np.array(seeds))
    assert owners.tolist() == [expected.get(block, NOBODY) for block in range(20)]
