"""Make torch's meta device, whose tensors have sizes but no memory, pass for a GPU with a caching allocator."""

import sys

import torch

CAPACITY = 4_000_000_000
_observers = []


class _Block:
    live_bytes = 0

    def __init__(self, size):
        self.size = size
        _Block.live_bytes += size

    def __del__(self):
        type(self).live_bytes -= self.size


def _stats(_device):
    live = _Block.live_bytes
    return {"allocated_bytes": {"all": {"current": live}}, "reserved_bytes": {"all": {"current": live + (2 << 20)}}}


def empty(*shape):
    tensor = torch.empty(*shape, device="meta")
    if _Block.live_bytes + tensor.nbytes > CAPACITY:
        for observer in _observers:
            observer(0, tensor.nbytes, 0, 0)
        raise torch.OutOfMemoryError("CUDA out of memory")
    tensor.block = _Block(tensor.nbytes)
    return tensor


sys.modules["stanch.probe.adapters.torch"]._WITHOUT_MEMORY = ()
torch._C._cuda_attach_out_of_memory_observer = _observers.append
torch.cuda.memory_stats_as_nested_dict = _stats
torch.cuda.get_allocator_backend = lambda: "native"
torch.cuda.device_count = lambda: 1
torch.cuda.is_initialized = lambda: True
