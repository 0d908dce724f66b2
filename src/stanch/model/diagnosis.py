"""The answer."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["leak", "backlog", "garbage", "bounded", "allocator", "peak", "steady", "inconclusive"]
Layer = Literal["python", "native", "device", "threads", "descriptors"]
Trigger = Literal["every-step", "new-values", "new-shapes", "some-inputs", "errors", "new-threads", "reloads"]
SiteEvidence = Literal["allocated", "started", "running"]

ALARMS: tuple[Verdict, ...] = ("leak", "backlog")


@dataclass(frozen=True)
class Finding:
    """One cause of growth: its kind, its rate, what holds it and where it was made. Unknown is `None`."""

    kind: Verdict
    layer: Layer
    bytes_per_second: float | None
    bytes_per_step: float | None = None
    holder: str | None = None
    held: str | None = None
    site: tuple[str, ...] = ()
    site_evidence: SiteEvidence | None = None
    bytes_per_second_interval: tuple[float, float] | None = None
    bytes_gained: float | None = None
    level_bytes: float | None = None
    count_per_second: float | None = None
    seconds_to_descriptor_limit: float | None = None
    seconds_to_device_limit: float | None = None
    released_share: float | None = None
    route: str | None = None
    process: str = ""
    pids: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()
    kept_at: tuple[str, ...] = ()
    """The statements that put entries into the holder, as "file:line function"."""
    rule: str | None = None
    """The row of the verdict table that gave its kind."""


@dataclass(frozen=True)
class MeterTrend:
    meter: str
    shape: str
    gain: float
    noise: float
    """The largest fall of its lower envelope."""


@dataclass(frozen=True)
class Account:
    """One owner's part of a process's memory, in the last ledger. No byte is in two accounts."""

    holder: str
    layer: Layer
    bytes: int
    bytes_gained: int | None
    """Since the first ledger. Unknown with only one."""


@dataclass(frozen=True)
class PeakHolder:
    """What held memory at the peak."""

    holder: str
    bytes: int


@dataclass(frozen=True)
class Peak:
    """The most resident memory that any one process had."""

    bytes: int
    seconds: float
    process: str
    pid: int
    site: tuple[str, ...] = ()
    """The stack then, outermost first."""
    holders: tuple[PeakHolder, ...] = ()


@dataclass(frozen=True)
class Remedy:
    """A change that a trial ran. `change` is code to add to the end of the workload, or environment variables."""

    change: str
    summary: str
    cured: bool
    bytes_per_step: float | None
    speed: float | None
    problem: str | None = None
    """Why it is no cure, if not for its growth."""
    caveat: str | None = None
    """What could not be checked of a cure."""


@dataclass(frozen=True)
class Hazard:
    """Growth that only one of stanch's own variations of the workload caused. It is no part of the verdict."""

    trigger: Trigger
    detail: str
    finding: Finding


@dataclass(frozen=True)
class Diagnosis:
    """The verdict, its findings with the most important first, and what was not seen. The JSON has the same fields."""

    verdict: Verdict
    program: str
    seconds: float
    findings: tuple[Finding, ...] = ()
    trigger: Trigger | None = None
    trigger_detail: str | None = None
    remedies: tuple[Remedy, ...] = ()
    unchanged_bytes_per_step: float | None = None
    """What the remedies are compared with: the same steps, measured in the same way."""
    steps: int | None = None
    processes: int = 1
    exit_status: int | None = None
    out_of_memory: bool = False
    limit_bytes: int | None = None
    limit_source: str | None = None
    seconds_to_limit: float | None = None
    smallest_visible_bytes_per_second: float | None = None
    longest_pause_seconds: float | None = None
    curve_bytes: tuple[float, ...] = ()
    advice: str | None = None
    command: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    unseen: tuple[str, ...] = ()
    peak: Peak | None = None
    accounts: tuple[Account, ...] = ()
    """Of the process that the verdict is about, largest first."""
    start_bytes: int | None = None
    """Its resident memory when its work began."""
    end_bytes: int | None = None
    address_space_limit_bytes: int | None = None
    smallest_visible_outside_heap_bytes_per_second: float | None = None
    """In memory that is neither malloc's nor Python's, which only the resident size shows."""
    judged_seconds: tuple[float, float] | None = None
    """The stretch of its run that was judged."""
    trends: tuple[MeterTrend, ...] = ()
    hazards: tuple[Hazard, ...] = ()


@dataclass(frozen=True)
class Progress:
    """What a trial is doing now."""

    title: str
    steps: int
    is_growing: bool = False
    bytes_per_step: float | None = None


def listed(numbers: Sequence[int], most: int) -> str:
    return ", ".join(map(str, numbers[:most])) + (", …" if len(numbers) > most else "")
