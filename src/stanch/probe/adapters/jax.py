"""Asking jax for its devices or its live arrays starts a backend, so only those already started are read."""

from __future__ import annotations

import sys

from stanch.model import meters
from stanch.probe.adapters.inspector import Inspector
from stanch.probe.heap import weight

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def device_meters(jax: Any) -> dict[str, float]:
    values: dict[str, float] = {}
    for backend in list(sys.modules["jax._src.xla_bridge"]._backends.values()):
        for device in backend.local_devices() if backend.platform != "cpu" else ():
            if stats := device.memory_stats():
                name = f"jax {backend.platform}:{device.id}"
                values[meters.DEVICE_LIVE_PREFIX + name] = stats["bytes_in_use"]
                values[meters.DEVICE_RESERVED_PREFIX + name] = stats.get("pool_bytes", stats["bytes_in_use"])
    return values


def inspectors(jax: Any, kept: list[object]) -> list[Inspector]:
    def platform(array: Any) -> str:
        return str(next(iter(array.sharding.device_set)).platform)

    def size(array: Any) -> int:
        if array.is_deleted():
            return 0
        return int(array.nbytes) if platform(array) == "cpu" else weight.on_device(array.nbytes)

    def describe(array: Any) -> str:
        return f"{array.dtype}{list(array.shape)} on {platform(array)}"

    return [Inspector(sys.modules["jax._src.array"].ArrayImpl, size, describe=describe)]
