"""One number to compare trials by."""

from collections.abc import Mapping, Sequence
from enum import Enum

from stanch.model import meters
from stanch.model.records import Sample

_TYPICAL_BLOCK_BYTES = 64
_WARM_UP_STEPS = 2
_WARM_UP_SHARE = 0.1
_FEWEST_STEPS = 4


class Total(Enum):
    LIVE = "live"
    RESIDENT = meters.RESIDENT_BYTES
    THREADS = meters.THREADS
    DESCRIPTORS = meters.DESCRIPTORS
    DEVICE = "device"
    DEVICE_RESERVED = "device reserved"

    @property
    def is_count(self) -> bool:
        return self in (Total.THREADS, Total.DESCRIPTORS)

    @property
    def readable(self) -> float:
        """The least change that stands clear of a reading's jitter."""
        return 1 if self.is_count else 100_000 if self is Total.RESIDENT else 3000

    def read(self, values: Mapping[str, float]) -> float | None:
        if self is Total.DEVICE:
            return meters.total(values, meters.DEVICE_LIVE_PREFIX)
        if self is Total.DEVICE_RESERVED:
            whole = meters.total(values, meters.DEVICE_PROCESS_PREFIX)
            return whole or meters.total(values, meters.DEVICE_RESERVED_PREFIX)
        if self is not Total.LIVE:
            return values.get(self.value)
        if (native := meters.native_bytes(values)) is None:
            return values.get(meters.RESIDENT_BYTES)
        return native + values.get(meters.PYTHON_BLOCKS, 0) * _TYPICAL_BLOCK_BYTES

    def series(self, samples: Sequence[Sample], from_start: bool = True) -> list[tuple[float, float]]:
        points = [
            (s.meters[meters.STEPS], v)
            for s in samples
            if meters.STEPS in s.meters and (v := self.read(s.meters)) is not None
        ]
        warm_up = max(_WARM_UP_STEPS, 0 if from_start or not points else _WARM_UP_SHARE * points[-1][0])
        points = [point for point in points if point[0] >= warm_up]
        return points if points and points[-1][0] >= _FEWEST_STEPS and points[-1][0] > points[0][0] else []

    def per_step(self, samples: Sequence[Sample], from_start: bool = True) -> float | None:
        """Compare the lowest points of the first and the last third."""
        points = self.series(samples, from_start)
        if not points:
            return None
        first, last = points[0][0], points[-1][0]
        third = (last - first) / 3
        early = min((p for p in points if p[0] <= first + third), key=lambda point: point[1])
        late = min((p for p in points if p[0] >= last - third), key=lambda point: point[1])
        return (late[1] - early[1]) / (late[0] - early[0])

    def swing(self, samples: Sequence[Sample]) -> float | None:
        """Return how far above its lowest point the total often is."""
        values = sorted(value for _, value in self.series(samples))
        return values[int(0.9 * len(values))] - values[0] if values else None

    def gain(self, samples: Sequence[Sample]) -> float | None:
        values = [v for s in samples if meters.STEPS in s.meters and (v := self.read(s.meters)) is not None]
        return values[-1] - values[0] if values else None
