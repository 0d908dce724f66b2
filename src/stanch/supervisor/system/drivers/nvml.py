"""NVIDIA's management library."""

import os
import sys
from typing import Any

from stanch.model import meters


class Nvml:
    def __init__(self) -> None:
        self._devices: list[Any] | None = None

    def is_present(self) -> bool:
        return sys.platform == "win32" or os.path.exists("/dev/nvidiactl")

    def read(self, pid: int) -> dict[str, float]:
        import pynvml

        if self._devices is None:
            pynvml.nvmlInit()
            self._devices = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(pynvml.nvmlDeviceGetCount())]
        values: dict[str, float] = {}
        for index, device in enumerate(self._devices):
            # Under WDDM and WSL2 the figure is None. In a container it may be zero, or filed under the host's id.
            used = [p.usedGpuMemory for p in pynvml.nvmlDeviceGetComputeRunningProcesses(device) if p.pid == pid]
            if used and used[0]:
                values[f"{meters.DEVICE_PROCESS_PREFIX}nvidia:{index}"] = used[0]
                values[f"{meters.DEVICE_FREE_PREFIX}nvidia:{index}"] = pynvml.nvmlDeviceGetMemoryInfo(device).free
        return values
