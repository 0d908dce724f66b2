"""Notice, sample by sample, that something may be growing. The analysis decides whether it is."""

from collections import deque
from functools import cache

from stanch.model import meters
from stanch.model.records import Sample

_NOTABLE: dict[str, float] = {
    meters.MALLOC_USED_BYTES: 128_000,
    meters.PYTHON_BLOCKS: 1500,
    meters.RESIDENT_BYTES: 4_000_000,
    meters.SHARED_BYTES: 1_000_000,
    meters.POOL_PREFIX: 1_000_000,
    meters.DEVICE_LIVE_PREFIX: 100_000,
    meters.THREADS: 4,
    meters.DESCRIPTORS: 8,
}
_EXACT_BETWEEN_STEPS = (meters.MALLOC_USED_BYTES, meters.PYTHON_BLOCKS)
_COUNTS = (meters.THREADS, meters.DESCRIPTORS)
_FLOOR_SECONDS = 0.25
_FLOOR_SAMPLES = 3
_IMPORT_BURST = 3
_IMPORTS_SETTLED_SECONDS = 0.2
_LONGEST_IMPORT_SECONDS = 3.0
# Start-up goes on for a moment after its last import. Growth then counts only if it is so many times the notable.
_START_UP_SECONDS, _START_UP_ALLOWANCE = 0.7, 100
_FEWEST_RISES = 3
_TOOTH_BYTES = 1_000_000
_FALL_SHARE = 0.1  # Memory that stays this far below its high, for this share of the run, has a new level to grow from.
_SETTLED_SECONDS = 1.0


@cache
def _notable(meter: str) -> float | None:
    return _NOTABLE.get(meter) or _NOTABLE.get(meter.partition(":")[0] + ":")


class _Floor:
    """One meter's recent low, and how that has climbed above its earlier highs."""

    def __init__(self, notable: float) -> None:
        self._notable = notable
        self._recent: deque[tuple[float, float]] = deque()
        self.level = self._highest = self._mark = self.lowest = 0.0
        self._rises = 0
        self._was_high_at = 0.0

    def add(self, seconds: float, value: float) -> None:
        is_first = not self._recent
        self._recent.append((seconds, value))
        while len(self._recent) > _FLOOR_SAMPLES and self._recent[0][0] < seconds - _FLOOR_SECONDS:
            self._recent.popleft()
        self.level = min(value for _, value in self._recent)
        self.lowest = min(self.lowest, self.level)
        if is_first or self._highest - self.level < max(_FALL_SHARE * self._highest, self._notable):
            self._was_high_at = seconds
        if is_first or seconds - self._was_high_at > max(_SETTLED_SECONDS, _FALL_SHARE * seconds):
            self._highest = self.level
            self.mark()
        elif self.level > self._highest + self._notable / 100:
            self._highest = self.level
            self._rises += 1

    def mark(self) -> None:
        self._mark = self._highest = max(self._highest, self.level)
        self.lowest = self.level
        self._rises = 0

    def has_grown(self, times_notable: float = 1.0) -> bool:
        return self._rises >= _FEWEST_RISES and self.level - self._mark >= times_notable * self._notable


class Suspicion:
    def __init__(self, sensitivity: float) -> None:
        self._sensitivity = sensitivity
        self._floors: dict[str, _Floor] = {}
        self._modules = 0.0
        self._burst_at = self._imported_at = self._now = 0.0
        self._collected = self._collected_at_mark = 0.0
        self._is_starting = False

    def add(self, sample: Sample) -> None:
        self._now = sample.seconds
        modules = sample.meters.get(meters.MODULES, self._modules)
        if meters.DISTURBED in sample.meters:
            self._modules = modules
        if modules - self._modules >= _IMPORT_BURST:
            self._burst_at = sample.seconds
        # A large extension can take a while to load, but a program may also run wholly inside an import.
        patience = _LONGEST_IMPORT_SECONDS if meters.IMPORTING in sample.meters else 0.0
        if sample.seconds - self._burst_at <= patience:
            self._imported_at = sample.seconds
            self.restart()
        self._modules = modules
        self._collected = sample.meters.get(meters.COLLECTED_OBJECTS, self._collected)
        for name, value in sample.meters.items():
            if name not in self._floors and (notable := _notable(name)):
                self._floors[name] = _Floor(notable / self._sensitivity if name in _EXACT_BETWEEN_STEPS else notable)
            if name in self._floors:
                self._floors[name].add(sample.seconds, value)
        was_starting = self._is_starting
        is_between_steps = meters.STEP_SECONDS in sample.meters
        self._is_starting = self._now - self._imported_at < _START_UP_SECONDS and not is_between_steps
        if was_starting and not self._is_starting:
            for name, floor in self._floors.items():
                if name not in _COUNTS:
                    floor.mark()

    def restart(self) -> None:
        """Forget the levels so far, which something other than the program's work has moved."""
        self._floors = {name: floor for name, floor in self._floors.items() if name in _COUNTS}
        self._collected_at_mark = self._collected

    def mark(self) -> None:
        """Count growth from here."""
        self._collected_at_mark = self._collected
        for floor in self._floors.values():
            floor.lowest = floor.level
            if floor.has_grown():
                floor.mark()

    @property
    def is_importing(self) -> bool:
        return self._now - self._imported_at < _IMPORTS_SETTLED_SECONDS

    @property
    def seconds_since_imports(self) -> float:
        return self._now - self._imported_at

    def growing(self) -> set[str]:
        least = _START_UP_ALLOWANCE if self._is_starting else 1
        return set() if self.is_importing else {name for name, floor in self._floors.items() if floor.has_grown(least)}

    def is_on_tooth(self) -> bool:
        """Tell whether memory is well above its recent low, in a program whose garbage is being collected."""
        floor = self._floors.get(meters.MALLOC_USED_BYTES) or self._floors.get(meters.RESIDENT_BYTES)
        has_collected = self._collected > self._collected_at_mark
        return bool(floor and has_collected and not self.is_importing and floor.level - floor.lowest >= _TOOTH_BYTES)
