"""Knowledge applies only to its own library, and remedies are written as code that runs."""

import gc
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import pytest

from stanch import Evidence, HolderPath, LiveObject, knowledge
from stanch.trials import changes
from stanch.trials.workload import Workload

SIGNATURE = changes.Signature(Workload("work.py", Path("work.py"), False, [], None), "plain", 40)


def offered(kind="leak", layer="python", **facts):
    evidence = Evidence(kind, layer, **facts)
    return [change for fix in knowledge.fixes() if (change := changes.write(fix, evidence, SIGNATURE))]


def live(expression, *classes):
    return LiveObject(HolderPath.parse(expression), classes)


@pytest.mark.parametrize(
    ("subject", "text", "words"),
    [
        ("frames", "tokenizers/tokenizers.abi3.so <unknown>", "Hugging Face"),
        ("frames", "bpe/model.rs tokenizers::models::bpe::BPE::tokenize", "Hugging Face"),
        ("frames", "sacrebleu/tokenizers/tokenizer_re.py __call__", None),
        ("frames", "tokenizers/mine.py split", None),
        ("frames", "mine/tokenizers.abi3.so.py run\nlibmine.so mine::tokenizers::split", None),
        ("frames", "onnxruntime/capi/onnxruntime_inference_collection.py run", "onnxruntime"),
        ("frames", "try_onnxruntime.py main", None),
        ("frames", "torch/lib/libtorch_cpu.so dnnl::impl::primitive_create", "oneDNN"),
        ("frames", "bench/mkldnn_notes.py main", None),
        ("frames", "h5py.libs/libhdf5-4aa0d1.so.310.5 <unknown>", "HDF5"),
        ("holder", 'state["nlp"].vocab.mem.addresses[*] cymem.cymem.Pool int', "spaCy"),
        ("holder", "app.model.vocab.strings[*] app.Vocab str", None),
    ],
)
def test_a_fact_is_about_its_own_library(subject, text, words):
    fact = knowledge.about(subject, text)
    assert words in fact.words if words else fact is None


@pytest.mark.parametrize(
    ("text", "known", "is_whole"),
    [
        ('state["a"].b[*].c', 'state["a"].b[*].c', True),
        ("step → seen.clear()", "step → seen.clear()", True),
        ('state["db"] → <Pool>.x', 'state["db"]', False),
        ("app.chain.next…", "app.chain.next", False),
        ("app.task → run() → rows", "app.task", False),
        ("main() → rows", "main", False),
        ("native code → globals of libx.so", None, None),
        ("glibc's malloc", None, None),
    ],
)
def test_holders_as_paths(text, known, is_whole):
    path = HolderPath.parse(text)
    assert (path and str(path), path and path.is_whole) == (known, is_whole)


def test_a_reload_says_nothing_of_other_libraries():
    texts = [change.text for change in offered(holder=HolderPath("state"), has_quick_setup=True)]
    assert ["setup()" in text for text in texts] == [False, True]
    assert "spaCy" not in texts[1]


@pytest.mark.parametrize(("version", "has_method"), [("0.20.3", False), ("0.21.0", True), ("1.0.1", False)])
def test_tokenizers_cache_is_cleared_only_where_it_can_be(version, has_method):
    facts = {"libraries": {"tokenizers"}, "versions": {"tokenizers": version}}
    found = offered("bounded", state=(live('state["t"]', "tokenizers.Tokenizer"),), **facts)
    assert ['state["t"].model._clear_cache()' in change.text for change in found] == [True] * has_method


def test_jemallocs_variable_is_read_from_the_binary_that_has_it(tmp_path):
    (tmp_path / "x.so").write_bytes(b"\x7fELF\0set by MALLOC_CONF\0_RJEM_MALLOC_CONF\0")
    (change,) = offered("allocator", allocators={"jemalloc": str(tmp_path / "x.so")})
    assert change.settings == {"_RJEM_MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0"}


@pytest.mark.parametrize("kind", [dict, list, deque])
def test_containers_behind_items_and_closures_are_reached(kind):
    def make(kept):
        return lambda: kept

    def containers():
        return [kind(dict.fromkeys(range(4))) for _ in range(2)]

    path = "work.users[*].history → kept"
    found = offered(
        emptied=HolderPath.parse(path + ".clear()"), objects=(live(path, f"{kind.__module__}.{kind.__name__}"),)
    )
    for change, left in zip([found[0], found[-1]], [[], [2, 3]], strict=True):
        kept = containers()
        workload = {"users": {n: SimpleNamespace(history=make(c)) for n, c in enumerate(kept)}, "step": lambda s, x: x}
        exec(change.code, workload)
        assert [workload["step"](None, x) for x in range(change.period_steps)] == [0, 1]
        assert list(map(list, kept)) == [left, left]


def test_the_garbage_remedy_freezes_also_where_something_was_frozen_already(monkeypatch):
    calls = []
    monkeypatch.setattr(gc, "get_freeze_count", lambda: 375)
    monkeypatch.setattr(gc, "collect", lambda: None)
    monkeypatch.setattr(gc, "freeze", lambda: calls.append("freeze"))
    workload = {"step": lambda state, x: calls.append(x)}
    exec(offered("garbage")[0].code, workload)
    workload["step"](None, 0), workload["step"](None, 1)
    assert calls == ["freeze", 0, 1]
