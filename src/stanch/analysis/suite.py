"""Name the holder of what a test kept. The meters say which test and about how much, and snapshots say where."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from stanch import knowledge
from stanch.analysis.heap import holders
from stanch.analysis.heap.holders import Holder
from stanch.model.records import Snapshot
from stanch.model.suite import LEAST_KEPT_BYTES, RECORD_BYTES, Keeper

LASTING, PASSING = "fixture ", "the test's own fixture "
"""The roots of fixtures that outlive a test, and of those that pytest is about to let go."""

_KEPT_FOR_PYTEST = (" warnings.WarningMessage", " stanch.integrations.")  # For its summary, and for this plugin's.
_TELLING_SHARE = 0.25  # The meters only guess at the size of small objects, and can be out by this factor.
_SAME_SHARE = 0.2  # malloc counts exactly, so a fall of about the same size is the same memory.
_MOST = 0.5  # The share that stands for the whole.


@dataclass(frozen=True)
class Suspect:
    test: str | None
    runs: int
    bytes: float
    """By the meters."""
    imported: frozenset[str] = frozenset()
    """The modules that it was the first to import."""
    falls: Sequence[float] = ()
    """By how much memory fell in later tests."""
    dropped_bytes: float = 0.0
    """What went when pytest let go of the test's own fixtures, if that was after it was measured."""

    @property
    def may_be_released(self) -> bool:
        return any(fall >= _MOST * self.bytes for fall in self.falls)


def blame(
    suspect: Suspect, before: Snapshot, after: Snapshot, tests_between: int, last: Snapshot | None
) -> Keeper | None:
    """Return nothing if pytest or an import holds the memory, or if it was given back before the `last` snapshot."""
    found = holders.find([before, after])
    passing = sum(holder.bytes_gained for holder in found if holder.expression.startswith(PASSING))
    records = sum(holder.bytes_gained for holder in found if _is_pytests(holder))
    telling = [
        holder
        for holder in found
        if holder.bytes_gained >= _TELLING_SHARE * max(suspect.bytes - passing, LEAST_KEPT_BYTES)
        and not (holder.expression.startswith(PASSING) or _is_pytests(holder) or _is_imported(holder, suspect))
    ]
    records = max(0.0, records - RECORD_BYTES * tests_between)
    kept = suspect.bytes - passing - records
    if kept < _MOST * LEAST_KEPT_BYTES:
        return None
    if not telling:
        is_released = any(abs(fall - kept) <= _SAME_SHARE * kept for fall in suspect.falls)
        kept -= max(0.0, suspect.dropped_bytes - passing)
        is_doubtful = is_released or suspect.imported or kept < LEAST_KEPT_BYTES
        is_doubtful = is_doubtful or records >= _TELLING_SHARE * suspect.bytes
        return None if is_doubtful else Keeper(suspect.test, suspect.runs, kept)
    # Other tests between the two snapshots have moved other holders, or this one too.
    holder = min(telling, key=lambda holder: abs(math.log(holder.bytes_gained / kept)))
    if suspect.may_be_released and last and _is_released(holder, before, last):
        return None
    size = (
        holder.bytes_gained if _MOST <= holder.bytes_gained / kept <= 1 / _TELLING_SHARE or suspect.imported else kept
    )
    held = ", ".join(holder.types)
    return Keeper(suspect.test, suspect.runs, size, holder.expression, held, holder.limit_items is not None)


def merge(keepers: Sequence[Keeper]) -> tuple[Keeper, ...]:
    """Sum a test's parts, from several workers or stretches of a run. Leaks come first, and the largest of them."""
    merged: dict[tuple[str | None, str | None], Keeper] = {}
    for keeper in keepers:
        if earlier := merged.get((keeper.test, keeper.holder)):
            keeper = replace(keeper, runs=keeper.runs + earlier.runs, bytes=keeper.bytes + earlier.bytes)
        merged[keeper.test, keeper.holder] = keeper
    return tuple(sorted(merged.values(), key=lambda keeper: (keeper.is_bounded, keeper.test is None, -keeper.bytes)))


def _is_pytests(holder: Holder) -> bool:
    text = f"{holder.expression} {holder.owner_type} {' '.join(holder.types)}"
    fact = knowledge.about("holder", text)
    return bool(fact and fact.kind == "bounded") or any(name in text for name in _KEPT_FOR_PYTEST)


def _is_imported(holder: Holder, suspect: Suspect) -> bool:
    return any(holder.container == name or holder.container.startswith(name + ".") for name in suspect.imported)


def _is_released(holder: Holder, before: Snapshot, last: Snapshot) -> bool:
    if holder.expression.startswith(LASTING):
        return False  # It goes with its fixture, which the program under test would have kept.
    left = sum(other.bytes_gained for other in holders.find([before, last]) if other.container == holder.container)
    return left < _MOST * holder.bytes_gained
