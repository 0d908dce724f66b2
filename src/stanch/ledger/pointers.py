"""Find the words that point from one block into another."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stanch.ledger.blocks import Blocks, Kind
from stanch.ledger.image import PAGE_BYTES, SCRAMBLE, WINDOW_BYTES, Flags, Image, Ints

Indexes = NDArray[np.int32]

_NEAR_BYTES = 64  # Reference counts, base classes and alignment put a holder's pointer up to this far into its block.
_LARGE_BYTES = 256 << 10
_PAGES_TRIED = 8  # If so many pages spread over a large block hold no address, it is data, and is not read.
_LARGEST_RECORD_BYTES = 1024  # A larger block is taken for an array, in which one place is like another.
_LEAST_REGULAR = 16  # Distinct targets. What piles up has far more, and chance gives far fewer.
_PATTERN_BITS = 20  # A large process has some thousand regular patterns, so a rare one seldom shares their hash.
_FILTER_BITS = 22  # A table of 4 million stretches of memory, of 256 bytes each, that addresses are folded into.
_FILTER_SHIFT = 8
_FILTER_SLICE = 16  # Stretches, from which a block is marked faster by itself.


@dataclass(frozen=True)
class Pointers:
    """Sorted by source."""

    sources: Indexes
    targets: Indexes
    is_firm: Flags
    """It is regular, or points at or near its target's start and is not one of many that lead back to a parent."""
    is_regular: Flags
    """Many other blocks of its source's size point, from the same place, to blocks of its target's size."""

    def where(self, kept: Flags) -> "Pointers":
        return Pointers(self.sources[kept], self.targets[kept], self.is_firm[kept], self.is_regular[kept])

    def credible(self, blocks: Blocks, trusts_tables: bool = True) -> "Pointers":
        """Leave out those that are most likely left over from an earlier use of their memory.

        Such a one is alone of its kind. If it leads into a chain or a table, it would take all that lies behind from
        the real owner. So a block that a regular pointer accounts for is not entered by any other, and one that a
        record's field points to is not entered from a lone word in a large buffer.
        """
        is_large = (blocks.ends - blocks.starts > _LARGEST_RECORD_BYTES) & (blocks.kinds == Kind.CHUNK)
        from_buffer = is_large[self.sources]
        is_accounted_for, has_field = np.zeros((2, len(is_large)), bool)
        is_accounted_for[self.targets[self.is_regular & (trusts_tables | ~from_buffer)]] = True
        has_field[self.targets[self.is_firm & ~from_buffer & (blocks.kinds[self.sources] == Kind.CHUNK)]] = True
        is_outranked = is_accounted_for[self.targets] | (from_buffer & has_field[self.targets])
        return self.where(self.is_regular | (self.is_firm & ~is_outranked))


def find(image: Image, blocks: Blocks, source_ends: Ints, is_source: Flags, is_target: Flags) -> Pointers:
    """Search each source from its start to its place in `source_ends`."""
    sources = np.flatnonzero(is_source)
    is_large = blocks.ends[sources] - blocks.starts[sources] > _LARGE_BYTES
    small = sources[~is_large]
    reader = _Reader(blocks, is_target)
    ends = source_ends[small]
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


def _filter(starts: Ints, ends: Ints) -> Flags:
    """Return a table, into which addresses are folded, of the stretches of memory that these blocks touch.

    Most pointers lead to Python objects whose owner is known, and this turns them away without a search.
    """
    may_hit = np.zeros(1 << _FILTER_BITS, bool)
    first, last = starts >> _FILTER_SHIFT, ends - 1 >> _FILTER_SHIFT
    counts = np.minimum(last - first + 1, len(may_hit))
    may_hit[first & len(may_hit) - 1] = may_hit[last & len(may_hit) - 1] = True
    for count in range(2, _FILTER_SLICE):
        may_hit[first[counts > count] + count - 1 & len(may_hit) - 1] = True
        first, counts = first[counts > count], counts[counts > count]
    for start, count in zip((first & len(may_hit) - 1).tolist(), counts.tolist(), strict=True):
        may_hit[start : start + count] = may_hit[: max(0, start + count - len(may_hit))] = True
    return may_hit


class _Reader:
    def __init__(self, blocks: Blocks, is_target: Flags) -> None:
        self._targets = np.flatnonzero(is_target).astype(np.int32)
        self._starts, self._ends = blocks.starts[self._targets], blocks.ends[self._targets]
        self._parts = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, bool), np.empty(0, np.int32))]
        self._blocks = blocks
        self._may_hit = _filter(self._starts, self._ends)
        self._pattern_bits = min((4 * len(blocks.starts)).bit_length(), _PATTERN_BITS)

    def read(self, base: int, words: Ints, sources: Ints, starts: Ints, ends: Ints) -> None:
        if not len(self._targets):
            return
        at = np.flatnonzero((words >= self._starts[0]) & (words < self._ends[-1]))
        at = at[self._may_hit[words[at] >> _FILTER_SHIFT & len(self._may_hit) - 1]]
        source = starts.searchsorted(base + 8 * at, "right") - 1
        inside = (source >= 0) & (base + 8 * at < ends[source])
        values, source, places = words[at[inside]], sources[source[inside]], base + 8 * at[inside]
        target = self._starts.searchsorted(values, "right") - 1
        hits = np.flatnonzero((values < self._ends[target]) & (self._targets[target] != source))
        target = target[hits]
        offsets = values[hits] - self._starts[target]
        is_firm = (offsets <= _NEAR_BYTES) & (offsets % 8 == 0)
        source = source[hits]
        patterns = self._patterns(source, places[hits], self._ends[target] - self._starts[target], offsets)
        self._parts.append((source.astype(np.int32), self._targets[target], is_firm, patterns))

    def _patterns(self, sources: Ints, places: Ints, target_sizes: Ints, offsets: Ints) -> Indexes:
        """Hash what the pointers of one field of one kind of record have in common. Zero is no pattern."""
        starts = self._blocks.starts[sources]
        sizes = self._blocks.ends[sources] - starts
        pattern = np.where(sizes <= _LARGEST_RECORD_BYTES, places - starts, -1)
        for part in (
            sizes,
            np.minimum(target_sizes, _LARGEST_RECORD_BYTES),
            offsets,
        ):
            pattern = (pattern * SCRAMBLE + part) * SCRAMBLE
        is_record = self._blocks.kinds[sources] <= Kind.SMALL_OBJECT
        return ((pattern.view(np.uint64) >> np.uint64(64 - self._pattern_bits)) * is_record).astype(np.int32)

    def finish(self) -> Pointers:
        sources, targets, is_firm, patterns = (np.concatenate(column) for column in zip(*self._parts, strict=True))
        self._parts.clear()
        order = sources.argsort(kind="stable")
        counts, distinct_targets = np.bincount(patterns), np.bincount(patterns, 1 / np.bincount(targets)[targets])
        counts[:1] = distinct_targets[:1] = 0
        is_regular = (distinct_targets >= _LEAST_REGULAR)[patterns]
        leads_back = (counts >= _LEAST_REGULAR * np.maximum(distinct_targets, 1))[patterns]
        return Pointers(sources[order], targets[order], (is_firm & ~leads_back | is_regular)[order], is_regular[order])
