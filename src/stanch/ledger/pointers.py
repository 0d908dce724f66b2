"""Find the words that point from one block into another."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stanch.ledger.blocks import Blocks, Kind
from stanch.ledger.image import PAGE_BYTES, WINDOW_BYTES, Flags, Image, Ints

Indexes = NDArray[np.int32]

_NEAR_BYTES = 64  # Reference counts, base classes and alignment put a holder's pointer up to this far into its block.
_LARGE_BYTES = 256 << 10
_PAGES_TRIED = 8  # If so many pages spread over a large block hold no address, it is data, and is not read.
_FILTER_BITS = 22  # A table of 4 million stretches of memory, of 256 bytes each, that addresses are folded into.
_FILTER_SHIFT = 8


@dataclass(frozen=True)
class Pointers:
    """Sorted by source."""

    sources: Indexes
    targets: Indexes
    is_firm: Flags
    """It points at or near its target's start. One into the middle is more often left over from an earlier use."""

    def where(self, kept: Flags) -> "Pointers":
        return Pointers(self.sources[kept], self.targets[kept], self.is_firm[kept])


def find(image: Image, blocks: Blocks, is_source: Flags, is_target: Flags) -> Pointers:
    sources = np.flatnonzero(is_source)
    is_large = blocks.ends[sources] - blocks.starts[sources] > _LARGE_BYTES
    small = sources[~is_large]
    reader = _Reader(blocks, is_target)
    # A chunk's holder may also use the first word of the next one's header.
    ends = blocks.ends[small] + 8 * (blocks.kinds[small] == Kind.CHUNK)
    for part, start, words in image.windows(blocks.starts[small], ends):
        reader.read(start, words, small[part], blocks.starts[small[part]], ends[part])
    for block in sources[is_large].tolist():
        first, last = image.pages.searchsorted(
            [blocks.starts[block] // PAGE_BYTES, -(-blocks.ends[block] // PAGE_BYTES)]
        )
        pages = image.pages[first:last] * PAGE_BYTES
        if blocks.kinds[block] == Kind.GLOBALS or _holds_addresses(image, pages):
            own = np.array([block])
            for start in np.unique(pages & -WINDOW_BYTES // 8).tolist():
                start, end = max(start, blocks.starts[block]), min(start + WINDOW_BYTES // 8, blocks.ends[block])
                reader.read(start, image.words(start, end), own, blocks.starts[own], blocks.ends[own])
    return reader.finish()


def _holds_addresses(image: Image, pages: Ints) -> bool:
    tried = np.unique(pages[np.linspace(0, len(pages) - 1, _PAGES_TRIED).astype(int)]) if len(pages) else pages
    # The first and the last page are shared with the neighbours.
    tried = tried[1:-1] if len(pages) > _PAGES_TRIED else tried
    return bool((image.mapping_index(image.gather(tried, PAGE_BYTES // 8).ravel()) >= 0).any())


class _Reader:
    def __init__(self, blocks: Blocks, is_target: Flags) -> None:
        self._targets = np.flatnonzero(is_target).astype(np.int32)
        self._starts, self._ends = blocks.starts[self._targets], blocks.ends[self._targets]
        self._parts = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, bool))]
        # Most pointers lead to Python objects whose owner is known. This turns them away without a search.
        self._may_hit = np.zeros(1 << _FILTER_BITS, bool)
        first, last = self._starts >> _FILTER_SHIFT, (self._ends - 1) >> _FILTER_SHIFT
        mask = len(self._may_hit) - 1
        self._may_hit[first & mask] = self._may_hit[last & mask] = True
        wide = np.flatnonzero(last - first > 1)
        cover = np.bincount(first[wide] & mask, minlength=mask + 1) - np.bincount(last[wide] & mask, minlength=mask + 1)
        laps = ((last[wide] >> _FILTER_BITS) - (first[wide] >> _FILTER_BITS)).sum()
        self._may_hit |= cover.cumsum() + laps > 0

    def read(self, base: int, words: Ints, sources: Ints, starts: Ints, ends: Ints) -> None:
        if not len(self._targets):
            return
        at = np.flatnonzero((words >= self._starts[0]) & (words < self._ends[-1]))
        at = at[self._may_hit[(words[at] >> _FILTER_SHIFT) & (len(self._may_hit) - 1)]]
        source = starts.searchsorted(base + 8 * at, "right") - 1
        inside = (source >= 0) & (base + 8 * at < ends[source])
        values, source = words[at[inside]], sources[source[inside]]
        target = self._starts.searchsorted(values, "right") - 1
        hits = np.flatnonzero((values < self._ends[target]) & (self._targets[target] != source))
        target = target[hits]
        offsets = values[hits] - self._starts[target]
        is_firm = (offsets <= _NEAR_BYTES) & (offsets % 8 == 0)
        self._parts.append((source[hits].astype(np.int32), self._targets[target], is_firm))

    def finish(self) -> Pointers:
        sources, targets, is_firm = (np.concatenate(column) for column in zip(*self._parts, strict=True))
        self._parts.clear()
        order = sources.argsort(kind="stable")
        return Pointers(sources[order], targets[order], is_firm[order])
