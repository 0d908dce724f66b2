"""NVIDIA's management library. A device that fails, or that this user may not ask, costs only its own figures."""

import os
import sys
from collections.abc import Callable
from typing import Any

from stanch.model import meters
from stanch.model.debug import describe_failure


class Nvml:
    def __init__(self) -> None:
        self._devices: dict[str, Any] | None = None
        self._failures: set[tuple[str, str]] = set()

    def is_present(self) -> bool:
        return sys.platform == "win32" or os.path.exists("/dev/nvidiactl")

    def read(self, pid: int) -> dict[str, float]:
        import pynvml

        if self._devices is None:
            pynvml.nvmlInit()
            self._devices = self._find_devices()
        values: dict[str, float] = {}
        for name, device in self._devices.items():
            # The clients of the Multi-Process Service have a list of their own.
            for query in ("nvmlDeviceGetComputeRunningProcesses", "nvmlDeviceGetMPSComputeRunningProcesses"):
                # Under WDDM and WSL2 the figure is None. In a container it may be zero, or filed under the host's id.
                if used := next((p.usedGpuMemory for p in self._ask(query, device) or () if p.pid == pid), None):
                    values[meters.DEVICE_PROCESS_PREFIX + name] = used
                    if memory := self._ask("nvmlDeviceGetMemoryInfo", device):
                        values[meters.DEVICE_FREE_PREFIX + name] = memory.free
                    break
        return values

    def _find_devices(self) -> dict[str, Any]:
        """Under MIG only a privileged user may ask the whole GPU, and a process can fill only its own instance."""
        import pynvml

        found: dict[str, Any] = {}
        for index in range(pynvml.nvmlDeviceGetCount()):
            if (device := self._ask("nvmlDeviceGetHandleByIndex", index)) is None:
                continue
            slots = range(self._ask("nvmlDeviceGetMaxMigDeviceCount", device) or 0)
            handles = [(slot, self._ask("nvmlDeviceGetMigDeviceHandleByIndex", device, slot)) for slot in slots]
            instances = {f"nvidia:{index} mig:{slot}": handle for slot, handle in handles if handle is not None}
            found |= instances or {f"nvidia:{index}": device}
        return found

    def _ask(self, query: str, *arguments: Any) -> Any:
        import pynvml

        function: Callable[..., Any] | None = getattr(pynvml, query, None)  # Old bindings lack some.
        try:
            return function(*arguments) if function else None
        except pynvml.NVMLError as error:
            if (failure := (query, type(error).__name__)) not in self._failures:
                self._failures.add(failure)
                describe_failure(error, query)
            return None
