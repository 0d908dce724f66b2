"""Name the route whose requests the growth follows."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

from stanch.analysis.findings.case import Case
from stanch.analysis.heap.comparison import Comparison
from stanch.analysis.meters.totals import Total
from stanch.model import meters
from stanch.model.diagnosis import ALARMS, Finding

_LEAST_SHARE = 0.5
_LEAST_STANDARD_ERRORS = 3.5
_SAMPLES_PER_UNKNOWN = 4
_REWEIGHINGS = 5
_FEWEST_SNAPSHOTS, _FEWEST_ENTRIES = 3, 30  # With fewer, a count can match a route's by chance.

_Read = Callable[[dict[str, float]], float | None]


def name(case: Case, findings: list[Finding]) -> list[Finding]:
    alarms = [finding for finding in findings if finding.kind in ALARMS]
    routes = sorted({key for s in case.curves.samples for key in s.meters if key.startswith(meters.ROUTE_DONE_PREFIX)})
    if not alarms or not routes:
        return findings
    names = [route.removeprefix(meters.ROUTE_DONE_PREFIX) for route in routes]
    route = _match_entries(case, names, alarms[0])
    route = route or next(filter(None, (_explain(case, names, read) for read in _readings(case, alarms[0]))), None)
    return [replace(finding, route=route) if finding is alarms[0] else finding for finding in findings]


def _match_entries(case: Case, routes: list[str], finding: Finding) -> str | None:
    """Return the one route that gives the holder an entry per request. Counts have none of a meter's noise."""
    holder = next((holder for holder in case.holders if holder.expression == finding.holder), None)
    if holder is None or len(case.snapshots) < _FEWEST_SNAPSHOTS or holder.items_gained < _FEWEST_ENTRIES:
        return None
    entries = Comparison(case.snapshots).series(holder.index, "items")
    then = [min(case.history.samples, key=lambda s: abs(s.seconds - shot.seconds)).meters for shot in case.snapshots]

    def fits(route: str) -> bool:
        surplus = [n - at.get(meters.ROUTE_DONE_PREFIX + route, 0) for n, at in zip(entries, then, strict=True)]
        # A request under way may have made its entry, and so may one that began between the sample and the snapshot.
        slack = [at.get(meters.ROUTE_ACTIVE_PREFIX + route, 0) + 1 for at in then]
        return max(extra - most for extra, most in zip(surplus, slack, strict=True)) <= min(surplus)

    fitting = list(filter(fits, routes))
    return fitting[0] if len(fitting) == 1 else None


def _readings(case: Case, finding: Finding) -> list[_Read]:
    if finding.layer in ("threads", "descriptors", "device"):
        return [Total(finding.layer).read]
    # Blocks are the quieter meter: no table's resizing shows in them.
    if case.curves.blocks.rises:
        return [lambda values: values.get(meters.PYTHON_BLOCKS), Total.LIVE.read]
    return [Total.LIVE.read]


def _explain(case: Case, routes: list[str], read: _Read) -> str | None:
    """Regress each change of the meter on the requests that each route finished meanwhile, and on those in flight."""
    import numpy as np

    samples = [sample.meters for sample in case.curves.samples if meters.STEPS in sample.meters]
    columns = [prefix + route for prefix in (meters.ROUTE_DONE_PREFIX, meters.ROUTE_ACTIVE_PREFIX) for route in routes]
    rows = [
        [later - earlier] + [after.get(column, 0) - before.get(column, 0) for column in columns]
        for before, after in pairwise(samples)
        if meters.DISTURBED not in before | after
        and (earlier := read(before)) is not None
        and (later := read(after)) is not None
    ]
    if len(rows) < _SAMPLES_PER_UNKNOWN * len(columns):
        return None
    table = np.array(rows, dtype=float)
    changes, counts, weights = table[:, 0], table[:, 1:], np.ones(len(table))
    for _ in range(_REWEIGHINGS):  # Huber's weights, against the jumps of collections and resized tables.
        normal = (counts.T * weights) @ counts
        # The ridge gives routes that always come together an error too large to name either.
        inverse = np.linalg.inv(normal + 1e-6 * np.eye(len(columns)))
        costs = inverse @ (counts.T * weights) @ changes
        residuals = np.abs(changes - counts @ costs)
        spread = 1.48 * np.median(residuals) + 1e-3 * np.abs(changes).mean() + 1e-9
        weights = np.minimum(1.0, 1.35 * spread / np.maximum(residuals, 1e-12))
    gains = (costs * counts.sum(axis=0))[: len(routes)]
    best = int(gains.argmax())
    is_clear = costs[best] >= _LEAST_STANDARD_ERRORS * spread * np.sqrt(inverse[best, best])
    return routes[best] if is_clear and gains[best] >= _LEAST_SHARE * np.maximum(gains, 0).sum() > 0 else None
