"""Which releases of a package show a workload's growth."""

from dataclasses import dataclass
from typing import Literal

Result = Literal["grows", "clean", "skipped"]


@dataclass(frozen=True)
class Tried:
    version: str
    result: Result
    bytes_per_step: float | None = None
    note: str | None = None
    """Why it was skipped, or what else was seen."""
    needs: tuple[str, ...] = ()
    """The other packages that it was given, as NAME==VERSION, since the installed ones do not suit it."""


@dataclass(frozen=True)
class Releases:
    package: str
    installed: str
    brought_in: str | None = None
    """The oldest release that was seen to grow, if an older one is clean."""
    fixed_in: str | None = None
    last_clean: str | None = None
    """The newest clean release before `brought_in`."""
    tried: tuple[Tried, ...] = ()
    """Oldest first."""
    is_interrupted: bool = False
