"""The chunks of glibc's malloc.

A chunk's second word is its size, whose lowest bits are flags, and the caller's memory follows. That a chunk is in use
is noted in the next one.
"""

from dataclasses import dataclass

import numpy as np

from stanch.ledger.image import PAGE_BYTES, WINDOW_BYTES, Flags, Image, Ints

HEADER_BYTES = 16
THREAD_HEAP_BYTES = 64 << 20
_PREVIOUS_IN_USE, _MAPPED = 1, 2
_FAST_BINS = 10
_CACHED_SIZES, _MOST_CACHED = 64, 7  # glibc's defaults for a thread's cache.
_ARENA_TOP_OFFSET = 16 + 8 * _FAST_BINS
_FIRST_READ_BYTES = 64 << 10  # After a chunk too large to have been read, the next may be another.
_CHAIN_PROOF = 12  # So many sizes in a row that each lead to another are no accident.
_LINK_SHIFT = 12  # From 2.32, a free list's links are masked with their own address.


@dataclass(frozen=True)
class Heap:
    starts: Ints
    """Of the caller's memory, in the chunks that are marked as in use."""
    sizes: Ints
    top: int
    """The last chunk's address."""


def first_chunk_of_thread_heap(image: Image, start: int, end: int) -> int | None:
    """A thread's heap begins with its arena's address, the previous heap's and its size. The first holds the arena."""
    arena, previous, size = image.words(start, start + 24).tolist()
    is_header = 0 < arena % THREAD_HEAP_BYTES < 128 and not previous % THREAD_HEAP_BYTES and 0 < size <= end - start
    if start % THREAD_HEAP_BYTES or not is_header or size % PAGE_BYTES:
        return None
    if previous:
        return start + int(arena) % THREAD_HEAP_BYTES
    # The arena's length varies by release. It ends with its present and its largest size, after its bins' map.
    after_bins = arena + _ARENA_TOP_OFFSET + 16 + 254 * 8 + 16
    return int(-(-(after_bins + 5 * 8) // 16) * 16)


def walk(image: Image, start: int, end: int) -> Heap | None:
    """Return `None` if this is not glibc's heap. A chain that breaks, as in a running process, is picked up again."""
    starts: list[Ints] = []
    sizes: list[Ints] = []
    at, read_bytes = start, _FIRST_READ_BYTES
    while at + HEADER_BYTES <= end:
        words = image.words(at, min(at + read_bytes, end))
        headers = words[1::2]
        found: list[int] = []
        steps, index = (headers >> 4).data, 0
        count, note = len(steps), found.append
        while index < count and (step := steps[index]) > 0:  # The hot loop: it runs once for each chunk.
            note(index)
            index += step
        is_broken = index < count or at + 16 * index > end
        if is_broken and len(found) < 2 and not starts:
            return None
        chunks = np.array(found[:-1] if is_broken else found, np.int64)
        starts.append(at + 16 * chunks)
        sizes.append(headers[chunks])
        if is_broken:
            index = _next_chain(headers, found[-1] + 1 if found else 1)
        read_bytes = _FIRST_READ_BYTES if index > 2 * count else min(2 * read_bytes, WINDOW_BYTES)
        at += 16 * index
    chunks, flagged = np.concatenate(starts), np.concatenate(sizes)
    in_use = np.flatnonzero(flagged[1:] & _PREVIOUS_IN_USE)
    return Heap(chunks[in_use] + HEADER_BYTES, flagged[in_use] & ~15, int(chunks[-1])) if len(chunks) else None


def _next_chain(headers: Ints, first: int) -> int:
    candidates = at = np.arange(first, len(headers))
    for _ in range(_CHAIN_PROOF):
        size = headers[at]
        is_plausible = (size >= 32) & (size & (8 | _MAPPED) == 0) & (size >> 4 < len(headers) - at)
        candidates, at = candidates[is_plausible], (at + (size >> 4))[is_plausible]
    return int(candidates[0]) if len(candidates) else len(headers)


def mapped_sizes(page_heads: Ints) -> Ints:
    """Return, for the first words of each page, the size of the chunk that is mapped on its own there, or 0."""
    is_mapped = (page_heads[:, 0] == 0) & (page_heads[:, 1] % PAGE_BYTES == _MAPPED) & (page_heads[:, 1] > 0)
    return np.where(is_mapped, page_heads[:, 1] - _MAPPED, 0)


def cached(image: Image, heaps: list[Heap], starts: Ints) -> Flags:
    """Tell which of these chunks are free in a thread's cache or a fast bin, where they are still marked as in use."""
    found: set[int] = set()
    for heads, link_offset in ((_fast_bin_heads(image, heaps), HEADER_BYTES), (_thread_cache_heads(image, heaps), 0)):
        for head in heads:
            while head and not head % 16 and (chunk := head + link_offset) not in found:
                found.add(chunk)
                link = image.word(chunk)
                unmasked = link ^ (chunk >> _LINK_SHIFT)
                head = link if unmasked % 16 or not link else unmasked
    chunks, is_free = np.fromiter(found, np.int64), np.zeros(len(starts), bool)
    index = starts.searchsorted(chunks).clip(max=len(starts) - 1)
    is_free[index[starts[index] == chunks]] = True
    return is_free


def _thread_cache_heads(image: Image, heaps: list[Heap]) -> list[int]:
    """A thread's cache is a chunk with a 16-bit count for each size, and then a list for each that has any."""
    heads: list[int] = []
    words = _CACHED_SIZES // 4 + _CACHED_SIZES
    for heap in heaps:
        candidates = heap.starts[heap.sizes == 8 * words + HEADER_BYTES]
        for part in np.array_split(candidates, 1 + len(candidates) * 8 * words // WINDOW_BYTES):
            rows = image.gather(part, words)
            counts, lists = rows[:, :-_CACHED_SIZES].copy().view(np.uint16), rows[:, -_CACHED_SIZES:]
            caches = lists[((counts > 0) == (lists != 0)).all(1) & (counts <= _MOST_CACHED).all(1)]
            heads += caches[caches != 0].tolist()
    return heads


def _fast_bin_heads(image: Image, heaps: list[Heap]) -> list[int]:
    """An arena is known by its pointer to the top chunk, which follows its fast bins."""
    libc = [(start, end) for start, end, name in image.globals() if "/libc.so" in name or "/libc-" in name]
    bases = [heap.top - heap.top % THREAD_HEAP_BYTES for heap in heaps]
    arenas = {image.word(base) for base in bases}
    heads: list[int] = []
    for start, end in libc + [(arena, arena + _ARENA_TOP_OFFSET + 8) for arena in arenas if arena > 0]:
        words = image.words(start, end)
        for index in np.flatnonzero(np.isin(words, [heap.top for heap in heaps])):
            heads += words[max(0, index - _FAST_BINS) : index].tolist()
    return heads
