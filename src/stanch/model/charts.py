"""A process's meters, made ready to draw."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Line:
    name: str
    values: tuple[float | None, ...]
    is_model: bool = False
    """A fit or a forecast, and not a measurement."""


@dataclass(frozen=True)
class Chart:
    title: str
    is_bytes: bool
    seconds: tuple[float, ...]
    lines: tuple[Line, ...]
    collections: tuple[float, ...] = ()
    """When full collections ran."""


@dataclass(frozen=True)
class ProcessCharts:
    name: str
    pid: int
    trial: int | None
    seconds: float
    peak_bytes: float | None
    snapshots: int
    charts: tuple[Chart, ...]
    """Empty for the processes past the few that matter most."""
