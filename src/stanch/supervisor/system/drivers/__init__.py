"""A process's device memory as its driver counts it. Reading starts no context and changes no setting."""

import sys
import threading
import time
from typing import Protocol

from stanch.model.debug import describe_failure
from stanch.supervisor.system.drivers.drm import Drm
from stanch.supervisor.system.drivers.nvml import Nvml
from stanch.supervisor.system.drivers.windows import Counters

_TIME_SHARE = 0.01
_MOST_FAILURES = 3


class Driver(Protocol):
    def is_present(self) -> bool: ...

    def read(self, pid: int) -> dict[str, float]:
        """Return the meters that are known for this process."""


class Drivers:
    def __init__(self) -> None:
        candidates: list[Driver] = [Nvml(), Counters() if sys.platform == "win32" else Drm()]
        self._failures = {driver: 0 for driver in candidates if driver.is_present()}
        self._due: dict[int, float] = {}
        self._lock = threading.Lock()

    def read(self, pid: int) -> dict[str, float]:
        start = time.monotonic()
        if not self._failures or start < self._due.get(pid, 0.0) or not self._lock.acquire(blocking=False):
            return {}
        values: dict[str, float] = {}
        for driver in list(self._failures):
            try:
                values |= driver.read(pid)
                self._failures[driver] = 0
            except Exception as error:  # Whatever is wrong with a driver, its figures are unknown.
                describe_failure(error, "a device's driver")
                self._failures[driver] += 1
        self._failures = {driver: count for driver, count in self._failures.items() if count < _MOST_FAILURES}
        self._due = {other: due for other, due in self._due.items() if due > start}
        self._due[pid] = start + min((time.monotonic() - start) / _TIME_SHARE, 1.0 if values else 5.0)
        self._lock.release()
        return values
