"""A small leak in a server's worker, on made-up recordings."""

import random

import made_up
import pytest

from stanch.analysis.verdict import diagnose


def worker(entries_per_second, entry_bytes):
    """What requests need in passing hides from the meter which route keeps something."""
    noise = random.Random(0)
    samples = made_up.samples(
        steps=lambda t: int(17 * t),
        route_done__search=lambda t: int(8 * t),
        route_done__embed=lambda t: int(9 * t),
        malloc_used_bytes=lambda t: 5e7 + entries_per_second * entry_bytes * t + noise.uniform(0, 30_000),
    )
    return diagnose(made_up.recording(samples, made_up.snapshots([2, 6, 16], entries_per_second, entry_bytes)))


@pytest.mark.parametrize(("entries_per_second", "route"), [(8, "search"), (9, "embed"), (8.5, None)])
def test_the_route_whose_count_the_holders_entries_follow_is_named(entries_per_second, route):
    finding = worker(entries_per_second, entry_bytes=2000).findings[0]
    assert (finding.kind, finding.holder, finding.route) == ("leak", "serve.cache[*]", route)
