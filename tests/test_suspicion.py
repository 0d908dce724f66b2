"""When made-up curves bring on the first snapshot."""

import made_up
import pytest

from stanch.supervisor.evidence.suspicion import Suspicion


@pytest.mark.parametrize(
    ("gain", "earliest", "latest"),
    [
        (lambda t: 3e6 * min(t, 0.3) + 20_000 * min(t, 2), None, None),
        (lambda t: 1e6 * t, 0.7, 1.1),
        (lambda t: 1e9 * t, 0.2, 0.5),
    ],
    ids=["the end of start-up", "a leak", "a leak that will soon be fatal"],
)
def test_growth_just_after_the_imports(gain, earliest, latest):
    suspicion, noticed = Suspicion(1.0), []
    curves = {"modules": lambda t: 100 * min(t, 1), "malloc_used_bytes": lambda t: 5e7 + gain(max(0, t - 1))}
    for sample in made_up.samples(5, 125, **curves):
        suspicion.add(sample)
        if suspicion.growing():
            noticed.append(sample.seconds - 1)
    assert earliest <= noticed[0] <= latest if earliest else not noticed
