"""Endless inputs that are new each time, since a repeated input hides many leaks. Each seed gives the same ones."""

import random
import string
from collections.abc import Iterator
from typing import Any

Size = int | tuple[int, int]
"""A fixed size, or the least and the most."""


def lengths(least: int, most: int, *, seed: int = 0) -> Iterator[int]:
    """Yield every length from `least` to `most` once, in random order, and then start over."""
    if not 0 <= least <= most:
        raise ValueError(f"lengths need 0 <= least <= most, not {least} and {most}")

    def generate() -> Iterator[int]:
        rng = random.Random(seed)
        while True:
            yield from rng.sample(range(least, most + 1), most - least + 1)

    return generate()


def texts(
    words: Size = 20, letters: Size = 8, *, alphabet: str = string.ascii_lowercase, seed: int = 0
) -> Iterator[str]:
    """Yield texts of made-up words."""
    rng = random.Random(seed)
    while True:
        yield " ".join("".join(rng.choices(alphabet, k=_pick(letters, rng))) for _ in range(_pick(words, rng)))


def arrays(*shape: Size, dtype: Any = "float32", high: int = 100, seed: int = 0) -> Iterator[Any]:
    """Yield numpy arrays: floats below 1, or integers below `high`. `arrays(1, (8, 512))` varies the second axis."""
    import numpy

    rng, values = random.Random(seed), numpy.random.default_rng(seed)
    while True:
        size = [_pick(axis, rng) for axis in shape]
        is_integer = numpy.issubdtype(dtype, numpy.integer)
        yield (values.integers(high, size=size) if is_integer else values.random(size)).astype(dtype)


def _pick(size: Size, rng: random.Random) -> int:
    return size if isinstance(size, int) else rng.randint(*size)
