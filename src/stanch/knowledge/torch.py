from stanch.knowledge._evidence import Evidence
from stanch.knowledge._facts import Fact, Fix
from stanch.model.holder_paths import HolderPath

FACTS = (
    Fact("frames", r" torch::jit::|^torch/jit/", "TorchScript graphs (torch.jit)"),
    Fact("frames", r" c10::alloc_cpu", "torch tensors", is_vague=True),
    Fact("frames", r" torch::autograd::(generated|impl|Node)", "torch's autograd graph", is_vague=True),
)


def _lone_tensor(evidence: Evidence) -> HolderPath | None:
    """A sum of losses is one tensor that holds a graph."""
    path = evidence.instance_of("torch.Tensor") if evidence.holder else None
    return path if path and path.steps and all(step.kind in ("attribute", "key") for step in path.steps) else None


def _is_on_cuda(evidence: Evidence) -> bool:
    return evidence.layer == "device" and "torch" in evidence.versions


FIXES = (
    Fix(
        lambda _: True,
        "{target} = {target}.detach() after each step",
        _lone_tensor,
        after="{target} = {target}.detach()",
    ),
    Fix(
        lambda evidence: evidence.kind == "leak" and "torch.Tensor" in evidence.types,
        "with torch.no_grad(): …",
        prelude="import torch",
        within="torch.no_grad()",
    ),
    Fix(
        _is_on_cuda,
        "torch.cuda.empty_cache() {every}",
        prelude="import torch",
        after="torch.cuda.empty_cache()",
        times=20,
    ),
    Fix(
        lambda evidence: _is_on_cuda(evidence) and evidence.kind == "allocator",
        settings={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    ),
)
