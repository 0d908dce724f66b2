"""The host's memory or the devices', in the terms in which both are judged."""

from dataclasses import dataclass

from stanch.analysis.findings.case import Case
from stanch.analysis.findings.sites import Site
from stanch.analysis.heap.garbage import Garbage
from stanch.analysis.heap.holders import Holder
from stanch.model import meters
from stanch.model.diagnosis import Layer
from stanch.model.records import Snapshot
from stanch.trend.rate import Rate

LEAST_BOUNDED_BYTES = 4_000_000  # Any program's warm-up can take less.


@dataclass(frozen=True)
class Memory:
    layer: Layer | None
    """Unless it follows from each account."""
    rate: Rate | None
    """Of the memory in use, if that keeps rising."""
    gain_bytes: float
    least_bounded_bytes: float
    snapshots: list[Snapshot]
    holders: list[Holder]
    garbage: Garbage | None
    sites: list[Site]
    headroom_bytes: float | None


def on_host(case: Case) -> Memory:
    return Memory(
        layer=None,
        rate=case.live_rate,
        gain_bytes=case.live_gain_bytes,
        least_bounded_bytes=LEAST_BOUNDED_BYTES,
        snapshots=case.snapshots,
        holders=case.holders,
        garbage=case.garbage,
        sites=case.sites("allocated", prefer_last=bool(case.live_rate)) or case.sites("running")[:1],
        headroom_bytes=case.curves.last(meters.HEADROOM_BYTES),
    )
