"""Real torch, JAX and pyarrow on the CPU."""

import json
import sys

import pytest
from test_holders import diagnose

import stanch
from stanch.probe.adapters import torch as torch_adapter
from stanch.probe.adapters import torch_saved

torch = pytest.importorskip("torch")


def test_a_view_counts_the_storage_that_it_pins_once(lab):
    result = diagnose(lab, "import torch", "whole = torch.ones(10_000); state['items'] += [whole[:1], whole[1:2]]")
    assert (result.finding["holder"], result.finding["layer"]) == ('main() → state["items"][*]', "python")
    assert not any(finding["notes"] for finding in result.diagnosis["findings"])


def test_a_sum_of_losses_keeps_its_graph_and_detach_cures_it(lab):
    source = """
        import torch
        torch.set_num_threads(1)
        def setup():
            return {"model": torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh()), "total": 0}
        def step(state, x):
            loss = state["model"](torch.ones(8, 64)).sum()
            loss.backward()
            state["total"] += loss
    """
    result = lab.stanch("check", lab.write(source))
    assert result.finding["holder"] == 'state["total"]'
    remedies = {remedy["summary"]: remedy for remedy in result.diagnosis["remedies"]}
    assert remedies['state["total"] = state["total"].detach() after each step']["cured"]
    assert remedies["with torch.no_grad(): …"]["problem"] == "the step raises"


def test_a_graph_weighs_what_it_has_saved_and_no_hook_runs(lab):
    found = json.loads(lab.finish(lab.start([sys.executable, "kept_graphs.py"])).stdout)
    expected = {"kept": 2.25e6, "custom": 1e6, "changed in place": 3e6, "freed": 0, "packed": 0}
    assert found["device"] == pytest.approx(expected, abs=10)
    assert found["host"] == pytest.approx(expected | {"checkpointed": 0}, abs=10_000)
    assert found["hooks_run"] == []


def test_saved_tensors_are_read_by_layout_as_by_attribute():
    """This is how they are read up to torch 2.9. `python -m benchmarks.torch_releases` runs those releases."""
    x = torch.ones(5, requires_grad=True).exp()
    freed = torch.ones(5, requires_grad=True).sin()
    freed.sum().backward()
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor, lambda _: pytest.fail("unpacked")):
        packed = x.sin()
    kept, read = x.sin(), torch_saved.SavedTensors(torch)._by_layout
    assert [read(y.grad_fn._raw_saved_self) for y in (freed, packed)] == [None, None]
    assert read(kept.grad_fn._raw_saved_self) is x


def test_a_device_is_known_to_have_started_once_a_tensor_has_memory_there(monkeypatch):
    monkeypatch.setattr(torch_adapter, "_WITHOUT_MEMORY", ())
    monkeypatch.setattr(torch_adapter, "devices_met", set())
    (inspector,) = torch_adapter.inspectors(torch, [])
    inspector.size(torch.empty(0, device="meta"))
    assert torch_adapter.devices_met == set()
    inspector.size(torch.empty(8, device="meta"))
    assert torch_adapter.devices_met == {"meta"}


def test_jax_arrays(lab):
    result = diagnose(
        lab, "import jax, numpy\njax.devices()", "state['items'].append(jax.device_put(numpy.ones(5000, 'f4')) + 1)"
    )
    assert (result.finding["holder"], result.finding["layer"]) == ('main() → state["items"][*]', "python")


def test_arrow_arrays_in_their_pool(lab):
    result = diagnose(lab, "import pyarrow", "state['items'].append(pyarrow.repeat(n, 2000))")
    assert (result.verdict, result.finding["holder"], result.finding["layer"]) == (
        "leak",
        'main() → state["items"][*]',
        "python",
    )


def test_no_backend_is_started(lab):
    source = (
        "import jax, torch, support; support.leak(2); print(jax._src.xla_bridge._backends, torch.cuda.is_initialized())"
    )
    assert lab.run(source).stdout == "{} False\n"


def test_a_list_of_device_tensors(lab):
    result = diagnose(lab, "import fake_cuda", "state['items'].append(fake_cuda.empty(8, 1024))")
    assert (result.verdict, result.finding["layer"], result.finding["holder"]) == (
        "leak",
        "device",
        'main() → state["items"][*]',
    )
    assert result.finding["held"] == "torch.Tensor float32[8, 1024] on meta"


def test_device_tensors_in_garbage(lab):
    result = diagnose(
        lab,
        "import fake_cuda, gc\ngc.disable()\nclass Pair: pass",
        "p = Pair(); p.me, p.data = p, fake_cuda.empty(8, 1024)",
    )
    assert (result.verdict, result.finding["layer"], result.finding["held"]) == ("garbage", "device", "Pair")


def test_a_step_that_does_not_fit(lab):
    source = """
        import fake_cuda, support
        def attend():
            scores = fake_cuda.empty(700_000_000)
            return fake_cuda.empty(700_000_000)
        weights = fake_cuda.empty(1000)
        while not fake_cuda._observers:
            list(support.steps(0, seconds=0.1))
        attend()
    """
    result = lab.run(source)
    assert (result.status, result.finding["holder"]) == (1, "attend() → scores")
    assert "one step does not fit" in result.finding["notes"][0]


def test_device_memory_that_creeps_up_to_a_caught_failure(lab):
    source = """
        import contextlib, fake_cuda, support, torch
        with contextlib.suppress(torch.OutOfMemoryError):
            for n in support.steps(0, seconds=50):
                support.kept.append(fake_cuda.empty(400_000))
    """
    result = lab.run(source)
    assert (result.verdict, result.finding["holder"]) == ("leak", "support.kept[*]")
    assert "crept up" in result.finding["notes"][0]


def test_tensors_travel_to_a_contained_model_and_back():
    tensors = [
        torch.rand(300, 200),
        torch.rand(300, 200).T,
        torch.rand(40_000).bfloat16(),
        torch.arange(3),
        torch.rand(9000) > 0.5,
    ]
    with stanch.contain(lambda: lambda value: value) as echo:
        assert all(map(torch.equal, tensors, [echo(tensor) for tensor in tensors]))


def test_a_device_budget(lab):
    source = """
        import stanch, time
        def factory():
            import stanch.probe.adapters, fake_cuda
            kept = [fake_cuda.empty(25_000_000)]
            return lambda: kept.append(fake_cuda.empty(250_000))
        with stanch.contain(factory, device_budget="400MB") as model:
            while not model.stats.handovers:
                model(); time.sleep(0.03)
                assert model.stats.device_bytes <= 400e6
        print("replaced")
    """
    result = lab.alone(source)
    assert result.stdout == "replaced\n", result.stderr


def test_the_tensors_that_a_kept_loss_has_saved_are_its_own_and_not_native_codes(lab):
    source = """
        import torch
        from stanch.probe.heap.capture import capture
        model = torch.nn.Linear(64, 64)
        losses = [model(torch.ones(1000, 64)).tanh().sum() for _ in range(20)]
        for _, label, type_name, root, _, _, size, *_ in capture([])[0]:
            if label == ".losses" or (root == "native" and type_name == "torch.Tensor") or type_name.endswith("Forest"):
                print(label, round(size / 1e6))
    """
    assert lab.alone(source).stdout == ".losses 10\n"


def test_mps_is_metered_once_a_tensor_has_been_met_there(monkeypatch):
    from stanch.probe.adapters import torch_devices

    monkeypatch.setattr(torch.mps, "current_allocated_memory", lambda: 5)
    monkeypatch.setattr(torch.mps, "driver_allocated_memory", lambda: 9)
    monkeypatch.delattr(torch._C, "_accelerator_isAllocatorInitialized")
    assert torch_devices.device_meters(torch) == {}
    monkeypatch.setattr(torch_devices, "devices_met", {"mps"})
    assert torch_devices.device_meters(torch) == {
        "device_live_bytes:torch mps:0": 5,
        "device_reserved_bytes:torch mps:0": 9,
    }
