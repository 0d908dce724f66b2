"""Weigh a tensor by the storage that it pins, its gradient, and the autograd graph behind it.

Only metadata is read: never a tensor's data, and nothing that would reach a device or run a user's hook.
"""

from __future__ import annotations

from stanch.probe.adapters.inspector import Inspector
from stanch.probe.adapters.torch_saved import SavedTensors
from stanch.probe.heap import weight

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from stanch.probe.adapters.inspector import Hidden

# What malloc hands out for a TensorImpl with its StorageImpl, and for a graph node with its edges, roughly.
_TENSOR_BYTES = 300
_NODE_BYTES = 500
_WITHOUT_MEMORY: tuple[str, ...] = ("meta",)

devices_met: set[str] = set()
"""The types of device on which a walk in this process has met a tensor's memory. Their allocators have started."""


class _Sizer:
    def __init__(self, torch: Any, kept: list[object]) -> None:
        self._core = torch._C
        self._keep = kept.append
        self.base = getattr(self._core, "TensorBase", None) or self._core._TensorBase
        self._unwrap = SavedTensors(torch).read
        self._storages: set[int] = set()
        self._nodes: set[int] = set()
        self._saved_names: dict[type, list[str]] = {}

    def size(self, tensor: Any) -> int:
        with self._core.DisableTorchFunction():
            total = _TENSOR_BYTES + self._storage_bytes(tensor)
            if not self.base.requires_grad.__get__(tensor):
                return total
            node = self.base.grad_fn.__get__(tensor)
            if node is not None:
                return total + self._graph_bytes(node)
            gradient = self.base.grad.__get__(tensor)
            return total if gradient is None else total + self._storage_bytes(gradient)

    def own_bytes(self, tensor: Any) -> int:
        """Without the graph, which another thread's `backward` may be freeing."""
        with self._core.DisableTorchFunction():
            is_own = self.base.is_cpu.__get__(tensor) and not self.base._is_view(tensor)
            return int(self.base.numel(tensor) * self.base.element_size(tensor)) if is_own else 0

    def _storage_bytes(self, tensor: Any) -> int:
        try:
            storage = self.base.untyped_storage(tensor)
        except RuntimeError:
            return 0  # Sparse and wrapper tensors have none.
        self._keep(storage)
        device = self.base.device.__get__(tensor).type
        if storage._cdata in self._storages or device in _WITHOUT_MEMORY:
            return 0
        self._storages.add(storage._cdata)
        if storage.nbytes():
            devices_met.add(device)
        return int(storage.nbytes()) if device == "cpu" else weight.on_device(storage.nbytes())

    def hidden(self, tensor: Any) -> Hidden:
        """A view keeps its base's Python object alive, which would otherwise seem to be native code's."""
        with self._core.DisableTorchFunction():
            base = self.base._base.__get__(tensor)
        return [] if base is None else [("._base", base)]

    def describe(self, tensor: Any) -> str:
        with self._core.DisableTorchFunction():
            dtype, shape, device = (getattr(self.base, name).__get__(tensor) for name in ("dtype", "shape", "device"))
        return f"{str(dtype).removeprefix('torch.')}{list(shape)} on {device}"

    def _graph_bytes(self, last: Any) -> int:
        total = 0
        waiting = [last]
        while waiting:
            node = waiting.pop()
            if node is None or id(node) in self._nodes:
                continue
            self._keep(node)  # A node keeps its id only while its wrapper lives.
            self._nodes.add(id(node))
            total += _NODE_BYTES + sum([self._saved_bytes(saved) for saved in self._saved(node)])
            waiting += [following for following, _ in node.next_functions]
        return total

    def _saved(self, node: Any) -> list[Any]:
        """The `_raw_saved_` form of a saved tensor, unlike `_saved_`, does not run unpack hooks."""
        kind = type(node)
        if kind not in self._saved_names:
            self._saved_names[kind] = [name for name in dir(kind) if name.startswith("_raw_saved_")]
        found: list[Any] = []
        for name in self._saved_names[kind]:
            try:
                saved = getattr(node, name)
            except RuntimeError:
                continue  # Freed by `backward`.
            found += saved if type(saved) is tuple else [saved]
        return found

    def _saved_bytes(self, saved: Any) -> int:
        tensor = self._unwrap(saved)
        if not issubclass(type(tensor), self.base):
            return 0
        self._keep(tensor)
        # A weight is counted where the model holds it.
        is_weight = self.base.is_leaf.__get__(tensor) and self.base.requires_grad.__get__(tensor)
        return 0 if is_weight else self._storage_bytes(tensor)


def inspectors(torch: Any, kept: list[object]) -> list[Inspector]:
    sizer = _Sizer(torch, kept)
    return [Inspector(sizer.base, sizer.size, sizer.hidden, sizer.describe, live_size=sizer.own_bytes)]
