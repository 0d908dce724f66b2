from stanch.knowledge._facts import Fact

FACTS = (
    Fact("frames", r"torch::jit::", "TorchScript graphs (torch.jit)"),
    Fact("frames", r"c10::alloc_cpu", "torch tensors", is_vague=True),
    Fact("frames", r"torch::autograd::(generated|impl|Node)", "torch's autograd graph", is_vague=True),
)
