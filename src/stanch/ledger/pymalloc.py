"""The blocks of CPython's allocator for small objects. A pool holds blocks of one size, after a header of six words."""

import numpy as np

from stanch.ledger.image import Flags, Ints

POOL_BYTES = 16 << 10
HEADER_WORDS = 6
_SIZE_CLASSES = 32
_LOW_HALF = 0xFFFFFFFF


def are_pools(addresses: Ints, heads: Ints) -> Flags:
    """A header gives both its blocks' size and the last place where one fits."""
    size_class = heads[:, 4] >> 32
    fits = heads[:, 5] >> 32 == POOL_BYTES - 16 * (size_class + 1)
    found: Flags = (addresses % POOL_BYTES == 0) & (size_class >= 0) & (size_class < _SIZE_CLASSES) & fits
    return found


def blocks_in_use(words: Ints, base: int, pools: Ints) -> tuple[Ints, Ints]:
    """Return the addresses and sizes of the blocks in these pools, which lie in `words`, read at `base`."""
    at = (pools - base) >> 3
    is_used = words[at] & _LOW_HALF > 0
    at, pools = at[is_used], pools[is_used]
    sizes = 16 * ((words[at + 4] >> 32) + 1)
    never_used_from = np.minimum(words[at + 5] & _LOW_HALF, POOL_BYTES - sizes + 1)
    counts = (-(-(never_used_from - 8 * HEADER_WORDS) // sizes)).clip(0)
    each_size = sizes.repeat(counts)
    rank = np.arange(len(each_size)) - (counts.cumsum() - counts).repeat(counts)
    starts = (pools + 8 * HEADER_WORDS).repeat(counts) + rank * each_size

    is_free = np.zeros(len(words), bool)
    free = words[at + 1]
    for _ in range(POOL_BYTES // 16):  # Every pool's free list at once.
        goes_on = free & -POOL_BYTES == pools
        if not goes_on.any():
            break
        at, pools = (free[goes_on] - base) >> 3, pools[goes_on]
        is_free[at] = True
        free = words[at]
    in_use = ~is_free[(starts - base) >> 3]
    return starts[in_use], each_size[in_use]
