"""Measure how much of what each owner had in the last ledger it has let go since, which tells a queue from a leak."""

from dataclasses import dataclass

import numpy as np

from stanch.ledger.image import SCRAMBLE, Image, Ints

_ONE_IN = 16  # Blocks are drawn by their address, so that both ledgers draw the same ones.


@dataclass(frozen=True)
class Marks:
    """A block is known again by its address, its size and a word from its middle, since addresses are soon reused."""

    marks: Ints
    owners: Ints
    """A lasting identity of each block's owner."""
    sizes: Ints


def draw(starts: Ints) -> Ints:
    return np.flatnonzero((starts * SCRAMBLE >> 40) % _ONE_IN == 0)


def mark(image: Image, starts: Ints, ends: Ints, owners: Ints) -> Marks:
    words = image.gather((starts + ends) // 2 & -8, 1)[:, 0]
    return Marks((starts * SCRAMBLE + ends) * SCRAMBLE + words, owners, ends - starts)


def released_bytes(earlier: Marks, now: Marks) -> dict[int, int]:
    """By owner."""
    is_gone = ~np.isin(earlier.marks, now.marks)
    owners, which = np.unique(earlier.owners[is_gone], return_inverse=True)
    sizes = np.bincount(which, earlier.sizes[is_gone], len(owners)).astype(np.int64) * _ONE_IN
    return dict(zip(owners.tolist(), sizes.tolist(), strict=True))
