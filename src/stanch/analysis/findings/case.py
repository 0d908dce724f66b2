"""All that is known of one process, for the passes that make findings of it."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from stanch.analysis.findings import sites, table
from stanch.analysis.findings.sites import Site
from stanch.analysis.heap import garbage, holders
from stanch.analysis.heap.comparison import without_loans
from stanch.analysis.meters.curves import LEAST_NATIVE_BYTES, Curves
from stanch.analysis.meters.phases import Samples, working_phase
from stanch.model import meters
from stanch.model.diagnosis import Finding, Layer
from stanch.model.records import History, Snapshot
from stanch.trend.rate import Rate
from stanch.trend.shape import FEWEST_POINTS

_LEAST_SECONDS = 1.0
_PROVING_SNAPSHOTS = 4
_PROVING_BYTES = 1_000_000  # In a library, whose own caches fill for longer.
_PROVING_PACE = 0.3  # Steps often slow down as what they keep grows.
_LARGEST_BLOCK_BYTES = 512
TYPICAL_BLOCK_BYTES = 4 * meters.BYTES_PER_BLOCK
_LEAST_LAST_GAP_SHARE = 0.1
_ENDING_SHARE = 0.1
_NO_RATE = Rate(0.0, 0.0, 0.0)
_SNAPSHOT_SLACK_SECONDS = 0.3


def can_judge(history: History) -> bool:
    phase = working_phase(history.samples)
    if len(phase) < FEWEST_POINTS:
        return False
    return meters.STEP_SECONDS in phase[-1].meters or phase[-1].seconds - phase[0].seconds >= _LEAST_SECONDS


def _comparable(snapshots: list[Snapshot], ending_seconds: float) -> list[Snapshot]:
    # Sizes that were measured and sizes that were estimated do not compare.
    ledgers = [snapshot for snapshot in snapshots if snapshot.is_ledger]
    kept = without_loans(ledgers if 2 * len(ledgers) >= len(snapshots) else [s for s in snapshots if not s.is_ledger])
    # One that was taken as the program ended, after its functions had returned, misses what they held.
    if len(kept) > 1 and kept[-1].seconds >= ending_seconds:
        was_working, is_working = (any(node.root == "frame" for node in snapshot.nodes) for snapshot in kept[-2:])
        if was_working and not is_working:
            del kept[-1]
    # One that was asked for may follow another too closely for any growth to show between them.
    if len(kept) > 2:
        first, *_, before_last, last = (snapshot.seconds for snapshot in kept)
        if last - before_last < _LEAST_LAST_GAP_SHARE * (last - first):
            del kept[-2]
    return kept


class Case:
    """The history must be one that `can_judge` accepts."""

    def __init__(self, history: History, phase: Samples | None = None) -> None:
        self.history = history
        self.curves = Curves(phase or working_phase(history.samples))
        self._start_seconds = self.curves.start_seconds - 0.1 * self.curves.seconds - _SNAPSHOT_SLACK_SECONDS
        in_phase = [s for s in history.snapshots if self._start_seconds <= s.seconds <= self.curves.end_seconds]
        self.snapshots = _comparable(in_phase, self.curves.end_seconds - _ENDING_SHARE * self.curves.seconds)

    @cached_property
    def paced_snapshots(self) -> list[Snapshot]:
        return [replace(s, seconds=self.curves.at_even_pace(s.seconds)) for s in self.snapshots]

    @cached_property
    def holders(self) -> list[holders.Holder]:
        return holders.find(self.paced_snapshots, self.curves.is_between_steps)

    @property
    def has_ledger(self) -> bool:
        return bool(self.snapshots) and self.snapshots[-1].is_ledger

    @cached_property
    def garbage(self) -> garbage.Garbage | None:
        return garbage.find(self.paced_snapshots)

    @cached_property
    def live_rate(self) -> Rate | None:
        """Bytes per second of memory in use, if that keeps rising."""
        curves = self.curves
        native, shared, resident = (
            c.per_second if c.rises else None for c in (curves.native, curves.shared, curves.resident)
        )
        if curves.native.shape == "unknown" and resident:  # Without malloc's figures, this is the best that there is.
            return resident
        rates = [rate for rate in (native, shared) if rate]
        if curves.blocks.speed and curves.blocks.per_second:
            outside_malloc = curves.resident.speed - curves.native.speed - curves.free.speed
            block_bytes = min(max(outside_malloc / curves.blocks.speed, meters.BYTES_PER_BLOCK), _LARGEST_BLOCK_BYTES)
            rates.append(curves.blocks.per_second.scaled(block_bytes))
        total = sum(rates, _NO_RATE)
        # Memory that is mapped directly, or comes from a library's own allocator, shows only as resident.
        unmetered = curves.resident.speed - curves.free.speed
        is_pooled = curves.pools() and not rates
        # Meters that swing have no trend, and may still have gained what resident memory did.
        swung = sum(
            curve.gain * size
            for curve, size in ((curves.native, 1), (curves.free, 1), (curves.blocks, TYPICAL_BLOCK_BYTES))
            if curve.shape == "flat"
        )
        is_beyond = unmetered > 2 * total.value and curves.resident.gain > 2 * swung
        if resident and is_beyond and not self.free_explains and not is_pooled:
            return resident
        return total if rates else self._rate_in_heap()

    @cached_property
    def pace_at_snapshots(self) -> float:
        """Return the meters' pace between the first snapshot and the last, as a share of the rate that they give."""
        curves = [self.curves.device_live, self.curves.native, self.curves.blocks, self.curves.resident]
        curve = next((curve for curve in curves if curve.speed), None)
        if (
            not curve
            or len(self.snapshots) < 2
            or (seconds := self.paced_snapshots[-1].seconds - self.paced_snapshots[0].seconds) <= 0
        ):
            return 1.0
        share = curve.gain_between(self.snapshots[0].seconds, self.snapshots[-1].seconds) / seconds / curve.speed
        return min(share, 1.0) if share >= _PROVING_PACE / 2 else 1.0  # Any less, and they saw something else.

    def _rate_in_heap(self) -> Rate | None:
        """Steps with large passing needs can hide from the meters what snapshots show plainly."""
        is_recent = self.snapshots and self.snapshots[-1].seconds >= self.curves.end_seconds - self.curves.seconds / 2
        if not is_recent or "saturated" in (self.curves.native.shape, self.curves.blocks.shape):
            return None
        proven = [
            holder
            for holder in self.holders
            if holder.still_growing
            and holder.snapshots + bool(holder.kept_at) >= _PROVING_SNAPSHOTS  # A line that adds to it is evidence too.
            and holder.bytes_gained >= (LEAST_NATIVE_BYTES if holder.is_users else _PROVING_BYTES)
            and holder.last_pace >= _PROVING_PACE
            and not (
                holder.root == "native" and self.garbage and self.garbage.swing_bytes >= holder.bytes_gained
            )  # It may hang on that.
            and not (holder.is_native and self.curves.native.clear_gain)  # The meter has seen it, and better.
        ]
        speed = sum(holder.bytes_per_second for holder in proven)
        return Rate(speed, speed, speed) if speed else None

    @property
    def free_explains(self) -> bool:
        """Tell whether malloc's free heap accounts for most of the resident growth."""
        return (
            self.curves.free.gain + self.curves.free.noise
            >= 0.5 * (self.curves.resident.gain - self.curves.native.clear_gain)
            > 0
        )

    @cached_property
    def live_gain_bytes(self) -> float:
        curves = self.curves
        if curves.native.shape == "unknown":
            return max(curves.resident.clear_gain, curves.native.gain, curves.blocks.gain * meters.BYTES_PER_BLOCK)
        return curves.native.clear_gain + curves.blocks.clear_gain * meters.BYTES_PER_BLOCK + curves.shared.clear_gain

    def sites(self, kind: str, prefer_last: bool = True) -> list[Site]:
        traces = self.history.stacks
        # One that ran into the winding down shows that instead.
        in_time = [trace for trace in traces if trace.seconds + trace.duration_seconds <= self.curves.end_seconds]
        find = partial(sites.find, kind=kind, since_seconds=self._start_seconds, prefer_last=prefer_last)
        if kind != "allocated":
            return find(traces)
        speed = self.live_rate.value if self.live_rate else 0.0
        return find(in_time, bytes_per_second=speed) or find(traces, bytes_per_second=speed)

    def best_site(self, prefer_last: bool = True) -> Site | None:
        return next(iter(self.sites("allocated", prefer_last) or self.sites("running")), None)

    def finding(
        self, facts: table.Facts, layer: Layer, rate: Rate | float | None, site: Site | None, **fields: Any
    ) -> Finding:
        per_second = rate.value if isinstance(rate, Rate) else rate
        row = table.row_for(facts)
        finding = Finding(
            row.kind,
            layer,
            per_second,
            self.curves.per_step(per_second),
            bytes_per_second_interval=(rate.low, rate.high)
            if isinstance(rate, Rate) and rate.low < rate.high
            else None,
            process=self.history.process.name,
            pids=(self.history.process.pid,),
            rule=row.words,
            **fields,
        )
        if site is None:
            return finding
        advice = (site.fact.advice,) if site.fact and site.fact.advice else ()
        return replace(finding, site=site.frames, site_evidence=site.evidence, notes=finding.notes + advice)
