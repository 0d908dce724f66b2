"""Split a process's memory into blocks: what its allocators have handed out, and the stretches between."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from stanch.ledger import glibc, pymalloc
from stanch.ledger.image import PAGE_BYTES, WINDOW_BYTES, Image, Ints, Mapping

MOST_BLOCKS = 40_000_000  # Reading them takes about 100 bytes each.
_FIRST_READ_BYTES = 256 << 10
_LARGEST_GUARD_BYTES = 64 << 10
_THREAD_DATA_BYTES = 16 << 10  # A thread's control block and static thread-local data end its stack's mapping.
_LARGE_BYTES = 4 * PAGE_BYTES  # A smaller block is taken to be resident.


class Kind(IntEnum):
    CHUNK = 0
    SMALL_OBJECT = 1
    GLOBALS = 2
    STACK = 3
    THREAD_DATA = 4
    ANONYMOUS = 5
    """Mapped by something other than malloc and Python."""
    SHARED = 6


class TooLargeError(Exception):
    pass


@dataclass(frozen=True)
class Blocks:
    """Sorted by address."""

    starts: Ints
    ends: Ints
    """Of what the holder may use."""
    kinds: NDArray[np.int8]
    resident_bytes: Ints
    libraries: dict[int, str]
    """The file of each block of globals."""
    malloc_free_bytes: int | None
    """Unknown where malloc is not glibc's."""
    python_free_bytes: int

    def containing(self, addresses: Ints) -> Ints:
        """Return each address's block, or -1."""
        index = self.starts.searchsorted(addresses, "right") - 1
        return np.where(addresses < self.ends[index], index, -1)


def find(image: Image, shared: list[Mapping]) -> Blocks:
    survey = _Survey(image)
    for start, end in _spans(image, survey.globals):
        survey.scan(start, end)
    return survey.finish(shared)


def _spans(image: Image, libraries: list[tuple[int, int, str]]) -> list[tuple[int, int]]:
    """Join adjacent anonymous mappings: `madvise` and `mprotect` split them anywhere, also inside a block."""
    spans: list[tuple[int, int]] = []
    for mapping in image.mappings:
        is_special = mapping.name.startswith(("[v", "[stack"))
        if mapping.is_file or mapping.is_shared or is_special or mapping.mode[0] != "r":
            continue
        start = next((end for first, end, _ in libraries if first < mapping.start < end), mapping.start)
        if spans and spans[-1][1] == start:
            start = spans.pop()[0]
        if start < mapping.end:
            spans.append((start, mapping.end))
    return spans


class _Survey:
    def __init__(self, image: Image) -> None:
        self._image = image
        self.globals = image.globals()
        self._parts: list[tuple[Ints, Ints, Kind]] = []
        self._heaps: list[glibc.Heap] = []
        self._heap_bytes = self._pool_bytes = self._count = 0
        self._main_heaps = [m.start for m in image.mappings if m.name == "[heap]"][:1]
        self._guards = {m.end for m in image.mappings if m.mode == "---p" and m.end - m.start <= _LARGEST_GUARD_BYTES}
        self._bounds = np.array([m.start for m in image.mappings])

    def scan(self, start: int, end: int) -> None:
        """Take what can be recognised out of a span, and keep the rest as it is."""
        at = rest = start
        read_bytes = _FIRST_READ_BYTES
        while at < end:
            if heap_end := self._take_heap(at, end, at == start):
                self._add_unknown(rest, at)
                at = rest = heap_end
                continue
            stop = min(end, (at + read_bytes) & -pymalloc.POOL_BYTES, (at | glibc.THREAD_HEAP_BYTES - 1) + 1)
            for first, last in self._take_pools_and_chunks(at, stop, end):
                self._add_unknown(rest, first)
                rest = last
            read_bytes = _FIRST_READ_BYTES if rest > stop + read_bytes else min(2 * read_bytes, WINDOW_BYTES)
            at = max(stop, rest)
        self._add_unknown(rest, end)

    def finish(self, shared: list[Mapping]) -> Blocks:
        image = self._image
        for start, end, _ in self.globals:
            self._add_one(start, end, Kind.GLOBALS)
        for mapping in image.mappings:
            if mapping.name == "[stack]":
                self._add_one(mapping.start, mapping.end, Kind.STACK)
        for mapping in shared:
            self._add_one(mapping.start, mapping.end, Kind.SHARED)
        self._parts.sort(key=lambda part: part[0][0])
        starts, sizes = (np.concatenate([part[column] for part in self._parts]) for column in (0, 1))
        kinds = np.repeat(np.array([part[2] for part in self._parts], np.int8), [len(part[0]) for part in self._parts])
        self._parts.clear()
        kept = np.flatnonzero(~glibc.cached(image, self._heaps, np.sort(starts, kind="stable")))
        kept = starts.argsort(kind="stable")[kept]
        starts, sizes, kinds = starts[kept], sizes[kept], kinds[kept]
        # A chunk's last word may be the holder's too, but links of free lists that point there are far more common.
        ends = starts + sizes - np.where(kinds == Kind.CHUNK, glibc.HEADER_BYTES, 0)
        large = np.flatnonzero((sizes >= _LARGE_BYTES) | (kinds > Kind.SMALL_OBJECT))
        sizes[large] = image.resident_bytes(starts[large], starts[large] + sizes[large])
        sizes[starts.searchsorted([m.start for m in shared])] = [m.resident_bytes for m in shared]
        return Blocks(
            starts,
            ends,
            kinds,
            sizes,
            {int(starts.searchsorted(start)): name for start, _, name in self.globals},
            max(0, self._heap_bytes - int(sizes[kinds == Kind.CHUNK].sum())) if self._heaps else None,
            max(0, self._pool_bytes - int(sizes[kinds == Kind.SMALL_OBJECT].sum())),
        )

    def _take_heap(self, start: int, end: int, is_first: bool) -> int | None:
        first: int | None = start
        if not (is_first and any(start <= heap < end for heap in self._main_heaps)):
            first = (
                None if start % glibc.THREAD_HEAP_BYTES else glibc.first_chunk_of_thread_heap(self._image, start, end)
            )
            end = start + self._image.word(start + 16) if first else end
        heap = first and glibc.walk(self._image, first, end)
        if not heap:
            return None
        self._heaps.append(heap)
        self._add(heap.starts, heap.sizes, Kind.CHUNK)
        self._heap_bytes += int(self._image.resident_bytes(start, end))
        return end

    def _take_pools_and_chunks(self, start: int, stop: int, end: int) -> list[tuple[int, int]]:
        """Return the ranges that were taken. A chunk may go on past `stop`."""
        if not self._image.resident_bytes(start, stop):
            return []
        words = self._image.words(start, stop)
        heads = words.reshape(-1, PAGE_BYTES // 8)[:, : pymalloc.HEADER_WORDS]
        pages = np.arange(start, stop, PAGE_BYTES)
        is_pool = pymalloc.are_pools(pages, heads) & (pages + pymalloc.POOL_BYTES <= stop)
        sizes = glibc.mapped_sizes(heads)
        taken: list[tuple[int, int]] = []
        for index in np.flatnonzero((sizes > 0) & (sizes <= end - pages)).tolist():
            first, size = int(pages[index]), int(sizes[index])
            if not taken or first >= taken[-1][1]:
                taken.append((first, first + size))
                is_pool[index : index + size // PAGE_BYTES] = False
        if taken:
            firsts, lasts = np.array(taken).T
            self._add(firsts + glibc.HEADER_BYTES, lasts - firsts - glibc.HEADER_BYTES, Kind.CHUNK)
            self._heap_bytes += int(self._image.resident_bytes(firsts, lasts).sum())
        pools = pages[is_pool]
        self._add(*pymalloc.blocks_in_use(words, start, pools), Kind.SMALL_OBJECT)
        self._pool_bytes += int(self._image.resident_bytes(pools, pools + pymalloc.POOL_BYTES).sum())
        return sorted(taken + [(pool, pool + pymalloc.POOL_BYTES) for pool in pools.tolist()])

    def _add_unknown(self, start: int, end: int) -> None:
        if start >= end or not self._image.resident_bytes(start, end):
            return
        inner = self._bounds[(self._bounds > start) & (self._bounds < end)].tolist()
        for first, last in zip([start, *inner], [*inner, end], strict=True):
            if first in self._guards and last - first > _THREAD_DATA_BYTES and self._is_stack(first, last):
                self._add_one(first, last - _THREAD_DATA_BYTES, Kind.STACK)
                self._add_one(last - _THREAD_DATA_BYTES, last, Kind.THREAD_DATA)
            elif self._image.resident_bytes(first, last):
                self._add_one(first, last, Kind.ANONYMOUS)

    def _is_stack(self, start: int, end: int) -> bool:
        """It fills from its end."""
        resident = self._image.resident_bytes
        return bool(resident(end - PAGE_BYTES, end)) and not resident(start, start + PAGE_BYTES)

    def _add_one(self, start: int, end: int, kind: Kind) -> None:
        self._add(np.array([start]), np.array([end - start]), kind)

    def _add(self, starts: Ints, sizes: Ints, kind: Kind) -> None:
        self._count += len(starts)
        if self._count > MOST_BLOCKS:
            raise TooLargeError(f"it has more than {MOST_BLOCKS:,} blocks")
        if len(starts):
            self._parts.append((starts, sizes, kind))
