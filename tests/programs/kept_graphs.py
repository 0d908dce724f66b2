"""Print what the walk finds behind losses that keep their graphs. It runs on any release of torch."""

import json
import sys

import torch
from torch.utils.checkpoint import checkpoint

from stanch.probe.adapters import torch as adapter
from stanch.probe.heap import weight

hooks_run = []


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x + 1)
        return 2 * x


def recomputed(x):
    hooks_run.append("forward")
    return x.sin().sin()


def losses(device):
    """A batch is 1 MB."""
    model = torch.nn.Sequential(torch.nn.Linear(250, 250), torch.nn.Tanh(), torch.nn.Linear(250, 250)).to(device)

    def batch():
        return torch.ones(1000, 250, device=device)

    found = {"kept": model(batch()).sum(), "custom": Doubling.apply(batch().requires_grad_()).sum()}
    found["freed"] = model(batch()).sum()
    found["freed"].backward()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: [t], lambda packed: hooks_run.append("unpack")):
        found["packed"] = model(batch()).sum()
    if device == "cpu":  # torch 2.2 cannot checkpoint on the meta device.
        found["checkpointed"] = checkpoint(recomputed, batch().requires_grad_(), use_reentrant=False).sum()
    changed = model(batch()).exp()
    found["changed in place"] = changed.add_(1).sum()
    return found


def weigh():
    adapter._WITHOUT_MEMORY = ()  # The meta device stands in for a GPU.
    (inspector,) = adapter.inspectors(torch, kept := [])
    on_host, on_device = losses("cpu"), losses("meta")
    hooks_run.clear()
    sizes = {name: weight.host_bytes(inspector.size(loss)) for name, loss in on_host.items()}
    device_sizes = {name: weight.device_bytes(inspector.size(loss)) for name, loss in on_device.items()}
    kept.clear()
    on_host["kept"].backward()  # The graph is still whole.
    return {"torch": torch.__version__, "host": sizes, "device": device_sizes, "hooks_run": hooks_run}


if __name__ == "__main__":
    json.dump(weigh(), sys.stdout)
