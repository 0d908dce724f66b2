"""A worker's device memory as the driver counts it, which is what a device runs out of."""

import threading

from stanch.containment.worker import Worker
from stanch.model import meters
from stanch.supervisor.system.drivers import Drivers


class DeviceMeter:
    """The driver is slow to ask, so between its answers the framework's own count gives the change."""

    def __init__(self) -> None:
        self._drivers = Drivers()
        self._lock = threading.Lock()  # `Drivers` gives no answer while it is being asked already.

    def update(self, worker: Worker) -> None:
        with self._lock:
            whole = meters.total(self._drivers.read(worker.pid), meters.DEVICE_PROCESS_PREFIX)
        if whole is not None:
            worker.driver_count = whole, None if worker.is_busy else worker.reserved_bytes
