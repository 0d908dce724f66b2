"""One budget, of the host's memory or a device's: what the workers use, how fast that grows, and when to act."""

from collections import deque
from collections.abc import Hashable
from typing import Literal

Advice = Literal["wait", "overlap", "restart"]

_LEAD_FACTOR = 1.5  # A load beside a busy worker is slower than the first one was.
_LEAD_SECONDS = 0.3
_REACTION_SECONDS = 0.05
_SLACK_SHARE = 0.01
_LOAD_SLACK = 1.03
_MOST_JUMP_SHARE = 0.1
_NEARLY_FULL = 0.1  # Of the room. Traffic may come in bursts, so that the rate says nothing.
_FEWEST_RISES = 3
_LEAST_OVERLAP_SHARE = 0.5  # With room for less of a load than this, overlapping would only recycle without end.
_SHORTEST_WINDOW_SECONDS = 0.2
_READINGS_PER_WINDOW = 20


class Ledger:
    def __init__(self, budget_bytes: float) -> None:
        self.budget_bytes = budget_bytes
        self.load_bytes = 0.0
        """The most that a worker has needed to load."""
        self.load_seconds = 0.0
        self._used: dict[Hashable, float] = {}
        self._fresh: dict[Hashable, float] = {}
        self._rises = 0
        self._jump_bytes = 0.0
        self._grown_bytes = 0.0
        self._history: deque[tuple[float, float]] = deque()

    @property
    def used_bytes(self) -> float:
        """By the workers that have loaded."""
        return sum(self._used.values())

    @property
    def bytes_per_second(self) -> float:
        """The lower of two halves of the recent past, so that a single jump is no rate."""
        if len(self._history) < 3:
            return 0.0
        first, middle, last = self._history[0], self._history[len(self._history) // 2], self._history[-1]
        return min((b[1] - a[1]) / (b[0] - a[0]) for a, b in ((first, middle), (middle, last)))

    def add(self, worker: Hashable, size: float, peak: float, load_seconds: float) -> None:
        self._used[worker] = self._fresh[worker] = size
        self.load_bytes = max(self.load_bytes, peak * _LOAD_SLACK)
        self.load_seconds = max(self.load_seconds, load_seconds)
        self._rises = 0

    def remove(self, worker: Hashable) -> None:
        self._used.pop(worker, None)
        self._fresh.pop(worker, None)

    def update(self, now: float, sizes: dict[Hashable, float]) -> None:
        rise = sum(size - self._used[worker] for worker, size in sizes.items() if size)
        self._used |= sizes
        self._rises += rise > 0
        self._jump_bytes = max(self._jump_bytes, min(rise, _MOST_JUMP_SHARE * self.budget_bytes))
        self._grown_bytes += rise
        window = max(_SHORTEST_WINDOW_SECONDS, self.load_seconds / 2)
        if not self._history or now - self._history[-1][0] >= window / _READINGS_PER_WINDOW:
            self._history.append((now, self._grown_bytes))
        while self._history[0][0] < now - window:
            self._history.popleft()

    def growth_of(self, worker: Hashable) -> float:
        return (self._used.get(worker, 0.0) - self._fresh.get(worker, 0.0)) / self.budget_bytes

    def free_bytes(self, loading: int = 0) -> float:
        """What is left once the workers that are loading have had their share, and the calls under way theirs."""
        margin = (
            _SLACK_SHARE * self.budget_bytes + self._jump_bytes + max(0.0, self.bytes_per_second) * _REACTION_SECONDS
        )
        return self.budget_bytes - self.used_bytes - loading * self.load_bytes - margin

    def is_full(self, loading: int) -> bool:
        return self.free_bytes(loading) <= 0 and self.used_bytes > sum(self._fresh.values())

    def advise(self) -> Advice:
        if self.is_full(0):
            return "restart"
        spare, rate = self.free_bytes(1), self.bytes_per_second
        room = spare + self.used_bytes - sum(self._fresh.values())
        if spare < 0 or self._rises < _FEWEST_RISES or room < _LEAST_OVERLAP_SHARE * rate * self.load_seconds:
            return "wait"
        is_due = spare <= max(rate * (_LEAD_FACTOR * self.load_seconds + _LEAD_SECONDS), _NEARLY_FULL * room)
        return "overlap" if is_due else "wait"
