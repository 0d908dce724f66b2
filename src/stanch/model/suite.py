"""What the tests of a suite kept after they ended."""

from dataclasses import dataclass

LEAST_KEPT_BYTES = 1_000_000  # The interpreter's own caches and tables grow in steps of up to a few hundred kB.
RECORD_BYTES = 16_000  # Above what pytest keeps of a test that passed: its three reports, and its requests.


@dataclass(frozen=True)
class Keeper:
    test: str | None
    """Without its parameters. `None` for many tests, of which none kept enough to be named."""
    runs: int
    bytes: float
    holder: str | None = None
    held: str | None = None
    is_bounded: bool = False
    """The holder has a limit, so it is a cache."""


@dataclass(frozen=True)
class SuiteResult:
    judged: int
    failed: int
    """Tests that were not judged, since pytest keeps their tracebacks."""
    keepers: tuple[Keeper, ...]
    unseen: tuple[str, ...]
