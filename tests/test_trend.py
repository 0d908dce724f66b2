"""The trend analysis, on made-up curves."""

import math
import random

from hypothesis import given
from hypothesis import strategies as st

from stanch.trend.rate import CONFIDENCE
from stanch.trend.shape import fit

LEAST = 1.0
CURVES = 2000


def noise(rng, scale):
    return rng.choice(
        [
            lambda: rng.gauss(0, scale),
            lambda: rng.expovariate(1 / scale),
            lambda: scale * 20 * (rng.random() < 0.3),
            lambda: 0.0,
        ]
    )


def no_leak(rng):
    """Return a sum of things that are not leaks, as a function of the share of the run that has passed."""
    height = 10 ** rng.uniform(0, 3)
    pace, end, teeth = rng.uniform(0.01, 0.25), rng.uniform(0.05, 0.7), rng.uniform(2.2, 40)
    stairs = [(rng.random(), rng.expovariate(1 / height)) for _ in range(rng.randint(1, 3))]
    parts = [
        lambda t: height * (1 - math.exp(-t / pace)),
        lambda t: height * min(t, end),
        lambda t: sum(rise for start, rise in stairs if t > start),
        lambda t: height * (t * teeth % 1),
        lambda t: height * math.sin(t * teeth * 2 * math.pi),
    ]
    chosen, jitter = rng.sample(parts, rng.randint(0, 2)), noise(rng, 10 ** rng.uniform(-2, 2))
    return lambda t: sum(part(t) for part in chosen) + jitter()


def sample(rng, curve):
    return [(t, curve(t)) for t in sorted(rng.random() for _ in range(rng.randint(40, 400)))]


def share(rng, make, holds):
    return sum(holds(fit(sample(rng, make(rng)), LEAST)) for _ in range(CURVES)) / CURVES


def test_under_one_percent_of_curves_without_a_leak_are_called_rising():
    assert share(random.Random(1), no_leak, lambda trend: trend.shape == "rising") < 0.01


def leak(rng):
    jitter, start, epochs, warm_up = (
        noise(rng, rng.uniform(0.1, 2)),
        rng.uniform(0.3, 0.7),
        rng.randint(6, 20),
        rng.uniform(0, 500),
    )
    growth = rng.choice(
        [
            lambda t: 100 * t,
            lambda t: 100 * t + warm_up * (1 - math.exp(-t / 0.03)),
            lambda t: 200 * max(0, t - start),
            lambda t: 100 * math.floor(t * epochs) / epochs,
        ]
    )
    return lambda t: growth(t) + jitter()


def test_leaks_are_found_also_when_late_or_once_per_epoch():
    assert share(random.Random(2), leak, lambda trend: trend.shape == "rising") > 0.95


def test_the_interval_covers_the_true_rate_as_often_as_it_claims():
    rng = random.Random(3)
    covered = []
    for _ in range(CURVES):
        jitter, wander, level, points = noise(rng, rng.uniform(0.1, 3)), rng.choice([0, 0.3]), 0.0, []
        for step in range(rng.randint(60, 400)):
            level += 1 + rng.gauss(0, wander + 1e-6)
            points.append((step, level + jitter()))
        if rate := fit(points, LEAST).rate:
            covered.append(rate.low <= 1 <= rate.high)
    assert len(covered) > 0.9 * CURVES
    assert sum(covered) / len(covered) >= CONFIDENCE


def test_a_cache_that_fills_is_saturated():
    assert fit([(step, min(step, 120)) for step in range(200)], LEAST).shape == "saturated"


def test_a_plateau_that_creeps_is_saturated():
    assert fit([(step, min(step, 120) + 0.02 * step) for step in range(200)], LEAST).shape == "saturated"


def test_a_square_root_is_never_flat_or_saturated():
    assert fit([(step, math.sqrt(step)) for step in range(200)], LEAST).shape in ("rising", "slowing")


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(-(10**12), 10**12)), max_size=80))
def test_any_series_gets_a_shape_and_an_ordered_interval(points):
    trend = fit(sorted(points, key=lambda point: point[0]), LEAST)
    assert trend.gain >= 0
    assert trend.rate is None or trend.rate.low <= trend.rate.value <= trend.rate.high


def test_a_leak_on_a_rare_path_is_hardly_ever_said_to_have_stopped():
    def ten_events(rng):
        events, jitter = [rng.random() for _ in range(10)], noise(rng, rng.uniform(0.01, 0.3))
        return lambda t: 10 * sum(event < t for event in events) + jitter()

    rng = random.Random(4)
    shapes = [fit(sample(rng, ten_events(rng)), LEAST).shape for _ in range(400)]
    assert sum(shape not in ("rising", "slowing") for shape in shapes) < 0.02 * len(shapes)


@given(st.floats(1000, 2000))
def test_a_table_that_doubles_keeps_rising(entries):
    points = [(step, 2 ** math.ceil(math.log2(1 + entries * step / 300))) for step in range(300)]
    assert fit(points, LEAST).shape == "rising"
