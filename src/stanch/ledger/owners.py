"""Hand each block to the nearest of the blocks that have an owner."""

import numpy as np

from stanch.ledger.image import Ints
from stanch.ledger.pointers import Pointers

NOBODY = -1

_LEVELS_ONE_BY_ONE = 1000  # About a quarter of what importing scipy costs.


def spread(owners: Ints, pointers: Pointers, seeds: Ints) -> None:
    """Follow pointers from the seeds through blocks that have no owner yet. At equal distance the earlier seed wins."""
    seeds = spread_near(owners, pointers, seeds, _LEVELS_ONE_BY_ONE)
    if len(seeds):
        _follow_chains(owners, pointers, seeds)


def _follow_chains(owners: Ints, pointers: Pointers, seeds: Ints) -> None:
    """A linked list has a level for each of its entries."""
    from scipy.sparse import csr_matrix
    from scipy.sparse.csgraph import breadth_first_order

    count = len(owners)
    is_open = owners[pointers.targets] == NOBODY
    sources, targets = pointers.sources[is_open], pointers.targets[is_open]
    fan_out = np.bincount(sources, minlength=count)
    seeds = seeds[fan_out[seeds] > 0]
    if not len(seeds):
        return
    # One more block, numbered last, points to every seed.
    rows = np.concatenate([[0], fan_out.cumsum(), [len(targets) + len(seeds)]]).astype(np.int32)
    columns = np.concatenate([targets, seeds.astype(np.int32)])
    graph = csr_matrix((np.ones(len(columns)), columns, rows), (count + 1, count + 1))
    order, parents = breadth_first_order(graph, count)
    reached = order[1 + len(seeds) :]
    parents[seeds] = seeds
    climbing = reached
    while len(climbing):  # Each round halves every distance to a seed.
        above = parents[parents[climbing]]
        has_moved = above != parents[climbing]
        parents[climbing] = above
        climbing = climbing[has_moved]
    owners[reached] = owners[parents[reached]]


def spread_near(owners: Ints, pointers: Pointers, seeds: Ints, levels: int) -> Ints:
    """The same, for only so many pointers in a row. Return the blocks that were reached last."""
    firsts = np.concatenate([[0], np.bincount(pointers.sources, minlength=len(owners)).cumsum()])
    for _ in range(levels):
        if not len(seeds):
            break
        first, counts = firsts[seeds], firsts[seeds + 1] - firsts[seeds]
        followed = np.arange(counts.sum()) + (first - counts.cumsum() + counts).repeat(counts)
        followed = followed[owners[pointers.targets[followed]] == NOBODY]
        followed = followed[np.sort(np.unique(pointers.targets[followed], return_index=True)[1])]
        seeds = pointers.targets[followed].astype(np.int64)
        owners[seeds] = owners[pointers.sources[followed]]
    return seeds
