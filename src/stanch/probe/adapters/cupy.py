"""CuPy's pool answers for the calling thread's device, and choosing a device starts a context on it."""

from __future__ import annotations

import ctypes
import os
import sys

from stanch.model import meters
from stanch.probe.adapters.inspector import Inspector
from stanch.probe.heap import weight

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_driver: Any = None


def _devices_with_context() -> list[int]:
    """Ask the driver, if the program has loaded it. Until the program has initialised it, each call only fails."""
    global _driver
    if _driver is None and sys.platform == "win32":
        _driver = ctypes.WinDLL("nvcuda.dll")
    elif _driver is None:
        _driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    count, flags, is_active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    if _driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    state = _driver.cuDevicePrimaryCtxGetState
    return [
        i for i in range(count.value) if not state(i, ctypes.byref(flags), ctypes.byref(is_active)) and is_active.value
    ]


def device_meters(cupy: Any) -> dict[str, float]:
    values: dict[str, float] = {}
    for index in _devices_with_context():
        cupy.cuda.runtime.setDevice(index)  # For the probe's thread alone.
        pool = cupy.get_default_memory_pool()
        values[f"{meters.DEVICE_LIVE_PREFIX}cupy cuda:{index}"] = pool.used_bytes()
        values[f"{meters.DEVICE_RESERVED_PREFIX}cupy cuda:{index}"] = pool.total_bytes()
    return values


def inspectors(cupy: Any, kept: list[object]) -> list[Inspector]:
    counted: set[int] = set()

    def size(array: Any) -> int:
        memory = array.data.mem
        if memory.ptr in counted:
            return 0
        counted.add(memory.ptr)
        return weight.on_device(memory.size)

    def describe(array: Any) -> str:
        return f"{array.dtype}{list(array.shape)} on cuda:{array.data.device_id}"

    return [Inspector(cupy.ndarray, size, describe=describe)]
