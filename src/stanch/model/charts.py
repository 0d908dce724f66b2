"""A recording's meters, holders and stacks, made ready to draw."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Point = tuple[float, float]
Role = Literal["main", "forked", "spawned", "tracker", "other"]
Basis = Literal["resident", "in use", "threads", "descriptors", "device", "device reserved"]


@dataclass(frozen=True)
class Line:
    name: str
    points: tuple[Point, ...]
    style: Literal["meter", "account", "model", "untreated"] = "meter"
    """Accounts are stacked, the first lowest. A model is a fit, a forecast or a limit, and not a measurement."""


@dataclass(frozen=True)
class Fit:
    basis: Basis
    slope: float
    """In bytes per unit of the chart's axis."""


@dataclass(frozen=True)
class Chart:
    title: str
    lines: tuple[Line, ...]
    is_bytes: bool = True
    is_by_step: bool = False
    """Otherwise its axis is in seconds."""
    own_intervals: tuple[Point, ...] = ()
    """From where to where stanch's own work moved the meters."""
    collections: tuple[float, ...] = ()
    """Where full collections ran."""
    peak: Point | None = None
    end: float | None = None
    fit: Fit | None = None


class Branch(NamedTuple):
    parent: int
    """An index into the tree's branches, which have parents before children. The first is the whole, with -1."""
    label: str
    detail: str = ""
    kept_at: tuple[str, ...] = ()


@dataclass(frozen=True)
class Measure:
    """One figure for each branch of a tree, with all that is below it."""

    name: str
    values: tuple[int, ...]
    is_bytes: bool = True
    is_gain: bool = False


@dataclass(frozen=True)
class Tree:
    kind: Literal["holders", "stacks"]
    branches: tuple[Branch, ...]
    measures: tuple[Measure, ...]

    def widths(self, measure: Measure) -> tuple[list[int], list[int]]:
        """Return how wide each branch is drawn, and how much of that its children take.

        A branch is never narrower than its children, so that one part's growth is not hidden by another's fall.
        """
        widths, below = [0] * len(self.branches), [0] * len(self.branches)
        for index in reversed(range(len(self.branches))):
            widths[index] = max(measure.values[index], below[index])
            if index:
                below[self.branches[index].parent] += widths[index]
        return widths, below


@dataclass(frozen=True)
class ProcessCharts:
    name: str
    pid: int
    role: Role
    trial: int | None
    seconds: float
    peak_bytes: float | None
    exit_status: int | None
    snapshots: int
    has_ledger: bool
    """Otherwise its accounts and holders are estimates of Python's objects."""
    charts: tuple[Chart, ...]
    trees: tuple[Tree, ...]


@dataclass(frozen=True)
class Charts:
    processes: tuple[ProcessCharts, ...]
    """Those that the findings name come first."""
    fixes: dict[Basis, Chart]
    """The remedies' trials with the untreated one, by what they were compared on."""
