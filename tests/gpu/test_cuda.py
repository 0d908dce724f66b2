"""Run with `pytest tests/gpu` on a machine with a CUDA or ROCm device."""

import statistics

import pytest
from test_holders import diagnose

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SETUP = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1)).cuda()
def new(*shape): return torch.ones(*shape, device="cuda")
model(new(64, 512)).sum().backward()
"""
RAW = """
import ctypes
driver = ctypes.CDLL("libcuda.so.1")
def allocate(): assert not driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(2 << 20))
"""
FAILS = """
def answer():
    activations = new(250_000)
    return torch.empty(1 << 50, device="cuda")
def serve(state):
    try:
        answer()
    except torch.cuda.OutOfMemoryError as error:
        state["items"].append(error)
"""
PAIR = """
import gc
gc.disable()
class Sentence: pass
def embed():
    sentence = Sentence(); sentence.tokens = [sentence]; sentence.embedding = model(new(64, 512))[:1]
"""


@pytest.mark.parametrize(
    ("setup", "step", "verdict", "words"),
    [
        ("", "state['items'].append(new(50_000))", "leak", 'state["items"][*]'),
        ("", "state['total'] = state.get('total', 0) + model(new(64, 512)).sum()", "leak", 'state["total"]'),
        (PAIR, "embed()", "garbage", "Sentence"),
        (FAILS, "n % 10 or serve(state)", "leak", 'state["items"][*].__traceback__'),
        (
            "clients = {}",
            "clients[f'client {n}'] = [(new(8, 16, 64), new(8, 16, 64)) for _ in range(4)]",
            "leak",
            "clients[*]",
        ),
        ("", "n % 50 or new(3_000_000 + 12_000 * n)", "allocator", "cache"),
        (RAW, "n % 10 or allocate()", "leak", "outside any framework"),
    ],
    ids=["list", "loss", "cycle", "stored error", "kv cache", "new shapes", "raw"],
)
def test_the_verdict_and_the_holder(lab, setup, step, verdict, words):
    result = diagnose(lab, SETUP + setup, step, snapshots=0 if words in ("cache", "outside any framework") else 4)
    if setup is RAW and any("driver's count" in note for note in result.diagnosis["unseen"]):
        pytest.skip("NVML has no figure for this process here")
    assert (result.verdict, result.finding["layer"]) == (verdict, "device")
    assert words in f"{result.finding['holder']} {result.finding['held']}"


def test_the_allocating_line_and_the_users_own_history(lab):
    setup = SETUP + "import atexit\ntorch.cuda.memory._record_memory_history(max_entries=1000)\n"
    setup += "atexit.register(lambda: print(torch._C._cuda_isHistoryEnabled()))"
    result = diagnose(lab, setup, "state['items'].append(new(50_000))")
    assert (result.stdout, result.finding["site_evidence"]) == ("True\n", "allocated")
    assert result.finding["site"][0].endswith(" new")


def test_a_steady_program_is_steady_and_no_slower(lab):
    source = SETUP + "import time\nbatch, times = new(8192, 512), []\nend = time.monotonic() + 8\n"
    source += "while (start := time.monotonic()) < end:\n    for _ in range(200): model(batch).sum().item()\n"
    source += "    times.append(time.monotonic() - start)\nprint(min(times))"
    ratios = []
    for _ in range(3):
        (lab.folder / "recording.db").unlink(missing_ok=True)
        alone, watched = lab.alone(source), lab.run(source)
        assert watched.verdict == "steady"
        ratios.append(float(watched.stdout) / float(alone.stdout))
    assert statistics.median(ratios) <= 1.02


def test_no_context_is_started_in_a_program_that_uses_no_gpu(lab):
    assert lab.run("import torch, support; support.leak(3); print(torch.cuda.is_initialized())").stdout == "False\n"


def test_device_remedies(lab):
    source = (
        SETUP
        + "kept = []\ndef step(state, x):\n    kept.append(new(20_000)); torch.cuda.synchronize(); time.sleep(0.001)\nimport time"
    )
    remedies = lab.stanch("check", lab.write(source)).diagnosis["remedies"]
    assert {"clear" in r["change"] for r in remedies if r["cured"]} == {True}
    assert any("empty_cache" in remedy["change"] for remedy in remedies)
