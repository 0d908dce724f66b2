"""How one run's memory differs from another's."""

from dataclasses import dataclass
from typing import Literal

from stanch.model.diagnosis import Layer, Verdict

Outcome = Literal["worse", "undecided", "better", "same"]
Direction = Literal["new", "faster", "unknown", "same", "slower", "fixed"]
Per = Literal["second", "step"]

REGRESSIONS: tuple[Direction, ...] = ("new", "faster")


@dataclass(frozen=True)
class Growth:
    """What one run showed of one holder: bytes, or a count of threads or descriptors, per second or per step."""

    kind: Verdict | None = None
    """`None` if the run has no finding for the holder."""
    rate: float | None = None
    interval: tuple[float, float] | None = None
    at_most: float | None = None
    """Without a leak: the fastest one that could have gone unseen. `None` if any could have."""


@dataclass(frozen=True)
class Change:
    holder: str | None
    layer: Layer
    direction: Direction
    before: Growth
    after: Growth
    reason: str | None = None


@dataclass(frozen=True)
class Resized:
    """An account in each run's last ledger. `None` where that run does not list it."""

    holder: str
    is_on_device: bool
    before_bytes: int | None
    after_bytes: int | None


@dataclass(frozen=True)
class Summary:
    program: str
    verdict: Verdict
    seconds: float
    steps: int | None
    peak_bytes: float | None


@dataclass(frozen=True)
class Changes:
    outcome: Outcome
    before: Summary
    after: Summary
    per: Per
    leaks: tuple[Change, ...]
    accounts: tuple[Resized, ...]
    unseen: tuple[str, ...]


def is_counted(layer: Layer) -> bool:
    return layer in ("threads", "descriptors")
