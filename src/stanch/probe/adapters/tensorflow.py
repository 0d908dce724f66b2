"""Asking TensorFlow for its devices starts them, so they are read only once the program has. No operation is run."""

from __future__ import annotations

import sys

from stanch.model import meters
from stanch.probe.adapters.inspector import Inspector
from stanch.probe.heap import weight

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_METERED: tuple[str, ...] = ("GPU", "TPU")
_HOST = "CPU"
_UNSIZED = ("string", "resource", "variant")


def _started_context() -> Any:
    context = sys.modules["tensorflow.python.eager.context"].context_safe()
    return context if context is not None and context._initialized else None


def _short(device: str) -> str:
    """Turn `/job:localhost/replica:0/task:0/device:GPU:1` into `GPU:1`."""
    return device.rpartition("device:")[2]


def device_meters(tensorflow: Any) -> dict[str, float]:
    values: dict[str, float] = {}
    context = _started_context()
    for device in context.list_logical_devices() if context else ():
        if device.device_type in _METERED and device.name.startswith("/device:"):  # The others are on other hosts.
            name = _short(device.name)
            live = context.get_memory_info(name)["current"]
            values[f"{meters.DEVICE_LIVE_PREFIX}tensorflow {name.lower()}"] = live
            # It does not tell its pool's size. Without this, its tensors would count again as outside any framework.
            values[f"{meters.DEVICE_RESERVED_PREFIX}tensorflow {name.lower()}"] = live
    return values


def inspectors(tensorflow: Any, kept: list[object]) -> list[Inspector]:
    context = _started_context()
    # Asking an asynchronous or a remote tensor for its shape waits for the operation that makes it.
    if not context or context._default_is_async or context._server_def is not None:
        return []
    tensor_class = sys.modules["tensorflow.python.framework.ops"].EagerTensor
    variable_class = sys.modules["tensorflow.python.ops.resource_variable_ops"].BaseResourceVariable

    def of_tensor(tensor: Any) -> tuple[Any, Any, str]:
        return tensor.dtype, tensor._shape_tuple(), _short(tensor.backing_device)

    def of_variable(variable: Any) -> tuple[Any, Any, str]:
        """Its value is no Python object. A subclass's properties may read the value, so only fields are used."""
        fields = object.__getattribute__(variable, "__dict__")
        handle = fields.get("_handle")
        # Each assignment returns a variable of another class, with the same handle.
        if type(handle) is not tensor_class or owners.setdefault(id(handle), id(variable)) != id(variable):
            return None, None, _HOST
        return fields["_dtype"], fields["_shape"]._dims, _short(handle.device)

    def inspector(base: type, read: Any) -> Inspector:
        def size(thing: Any) -> int:
            dtype, shape, device = read(thing)
            if shape is None or None in shape or dtype.name in _UNSIZED:
                return 0
            count: int = dtype.size
            for length in shape:
                count *= length
            return count if device.startswith(_HOST) else weight.on_device(count)

        def describe(thing: Any) -> str:
            dtype, shape, device = read(thing)
            return f"{dtype.name}{list(shape)} on {device}" if shape is not None else ""

        return Inspector(base, size, describe=describe)

    owners: dict[int, int] = {}
    return [inspector(tensor_class, of_tensor), inspector(variable_class, of_variable)]
