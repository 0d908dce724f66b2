"""The one table from an account and its trend to a kind. The first row that fits gives it."""

from dataclasses import dataclass
from typing import Literal

from stanch.model.diagnosis import Verdict

Account = Literal["in use", "garbage", "free", "pool", "inherited", "unexplained"]
"""A `pool` is an allocator whose used and free memory cannot be told apart."""
Trend = Literal["rising", "stopped", "left behind", "given back", "cut off", "undecided"]
Bound = Literal["served", "fits", "reserved", "one job"]


@dataclass(frozen=True)
class Facts:
    account: Account
    trend: Trend
    bound: Bound | None = None


@dataclass(frozen=True)
class Row:
    kind: Verdict
    words: str
    account: Account | None = None
    trend: Trend | None = None
    bound: Bound | None = None


ROWS = (
    Row("inconclusive", "the evidence does not settle whether it goes on", trend="undecided"),
    Row("inconclusive", "it grew all through an earlier phase, and was kept", trend="left behind"),
    Row("peak", "the program died in one large step", trend="cut off"),
    Row("peak", "memory rose far, and the program gave it back and went on", trend="given back"),
    Row("garbage", "unreachable objects wait for a collection", account="garbage"),
    Row("allocator", "the memory is free, but kept", account="free"),
    Row("allocator", "an allocator's own memory grew and stopped", account="pool", trend="stopped"),
    Row("bounded", "a worker can copy no more than it inherited", account="inherited"),
    Row("bounded", "it grew and stopped", trend="stopped"),
    Row("backlog", "it keeps growing, while its oldest entries are released", bound="served"),
    Row("bounded", "it keeps growing, towards an enforced limit that fits", bound="fits"),
    Row("bounded", "memory that was reserved earlier is being filled", bound="reserved"),
    Row("bounded", "it grows only with a job of fixed size", bound="one job"),
    Row("leak", "memory keeps growing, and no account explains it", account="unexplained"),
    Row("leak", "it keeps growing, with no limit in reach"),
)


def row_for(facts: Facts) -> Row:
    return next(
        row
        for row in ROWS
        if row.account in (None, facts.account)
        and row.trend in (None, facts.trend)
        and row.bound in (None, facts.bound)
    )
