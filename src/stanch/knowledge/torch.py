from stanch.knowledge._facts import Fact, Fix

FACTS = (
    Fact("frames", r"torch::jit::|torch/jit/", "TorchScript graphs (torch.jit)"),
    Fact("frames", r"c10::alloc_cpu", "torch tensors", is_vague=True),
    Fact("frames", r"torch::autograd::(generated|impl|Node)", "torch's autograd graph", is_vague=True),
)

FIXES = (
    Fix(
        r"^kind: leak(?s:.*)^held: .*torch\.Tensor",
        "with torch.no_grad(): …",
        prelude="import torch",
        within="torch.no_grad()",
    ),
    Fix(
        r"^holder: (?P<target>.*)\nheld: torch\.Tensor",
        "{target} = {target}.detach() after each step",
        after="{target} = {target}.detach()",
    ),
    Fix(
        r"^layer: device",
        "torch.cuda.empty_cache() {every}",
        prelude="import torch",
        after="torch.cuda.empty_cache()",
        times=20,
    ),
    Fix(r"^kind: allocator\nlayer: device", settings=(("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"),)),
)
