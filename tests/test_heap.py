"""The walk, on made-up heaps."""

import gc
import random
from collections import deque

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stanch.probe.heap import batches, weight
from stanch.probe.heap.forest import Forest
from stanch.probe.heap.kinds import Kinds


class Box:
    __slots__ = ("content",)


def tangle(rng):
    """Return containers of new and of shared objects, with cycles."""
    made = [[]]

    def anything():
        if rng.random() < 0.2:
            return rng.choice(made)
        return rng.choice([rng.random(), f"{rng.random()}", (rng.random(), 1), [rng.random()], {"a": 1.5}])

    for _ in range(rng.randint(1, 12)):
        items = [anything() for _ in range(rng.choice([1, 10, 200]))]
        box = Box()
        box.content = rng.choice([list, tuple, deque, lambda items: dict(enumerate(items, 1000))])(items)
        made += [box, *rng.sample(items, 1)]
    made[0].append(made[-1])
    return made


def walk(root, least_batch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "LEAST", least_batch)
        patch.setattr(batches, "MOST_OPENED", 3)
        tracked = gc.get_objects()
        forest = Forest(Kinds([]))
        forest.seen.add(id(Box))
        forest.add_root("module", "root", root)
        forest.grow()
        reached = len(tracked) - len(forest.unreached(tracked)) - sum(id(thing) == id(Box) for thing in tracked)
        forest.sum_up()
        return weight.parts(forest.weight([0])), reached


@given(st.integers(0, 10**6).map(random.Random))
@settings(max_examples=15)
def test_batches_weigh_and_reach_what_their_members_would(rng):
    root = tangle(rng)
    gc.collect()  # Which settles whether each tuple is tracked.
    gc.disable()
    try:
        assert walk(root, 8) == walk(root, 10**9)
    finally:
        gc.enable()
