"""Read how much memory is in use between two tests, without the garbage."""

import gc
import time

import psutil

from stanch.model import meters
from stanch.model.suite import LEAST_KEPT_BYTES
from stanch.probe.sampler import Sampler

_BLOCK_BYTES = 128  # Python's blocks have 16 to 512 bytes. This is within a factor of four of nearly all.
_DOUBT_BYTES = LEAST_KEPT_BYTES / 2  # Less garbage than this can neither accuse a test nor hide what it kept.
_ROUTINE_SHARE = 0.02  # Of the suite's time, for the collections that no one test has called for.


class Meter:
    def __init__(self) -> None:
        self._sampler = Sampler(None)
        self._process = psutil.Process()
        self._clock = time.perf_counter  # Taken now, since tests freeze time.
        self._started = self._clock()
        self._routine_seconds = self._doubt_bytes = 0.0
        self.level = self._read()
        self._collect()

    def advance(self, explained_bytes: float = 0.0) -> float:
        """Return the gain since the last call, beyond what is explained."""
        start = self.level + explained_bytes
        self.level = self._read()
        if self.level - start >= _DOUBT_BYTES:
            self._collect(1)  # Most of a test's garbage is young, and this takes a hundredth of the time.
        if self.level - start >= LEAST_KEPT_BYTES:
            self._collect()
        else:
            self._doubt_bytes += max(0.0, self.level - start)
        now = self._clock()
        if self._doubt_bytes >= _DOUBT_BYTES and self._routine_seconds < _ROUTINE_SHARE * (now - self._started):
            self._collect()
            self._routine_seconds += self._clock() - now
        return self.level - start

    def settle(self) -> float:
        """Collect the garbage that many small gains may have left, and return the change."""
        start = self.level
        if self._doubt_bytes:
            self._collect()
        return self.level - start

    def forget(self, size_bytes: float) -> None:
        """Something of this size was let go. Left as garbage, it would be taken off a later test's gain."""
        if size_bytes >= _DOUBT_BYTES:
            self._collect()

    def _collect(self, generation: int = 2) -> None:
        if gc.isenabled():
            gc.collect(generation)
            self.level = self._read()
        if generation == 2:
            self._doubt_bytes = 0.0

    def _read(self) -> float:
        values = self._sampler.sample()[0]
        on_devices = meters.total(values, meters.DEVICE_LIVE_PREFIX) or 0.0
        native = meters.native_bytes(values)
        if native is None:
            return self._process.memory_info().rss + on_devices
        return native + _BLOCK_BYTES * values.get(meters.PYTHON_BLOCKS, 0) + on_devices
