"""A process's mappings, and the words in them."""

import os
import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
WINDOW_BYTES = 4 << 20  # Read at a time: it bounds this process's memory, and stays in the processor's cache.
SCRAMBLE = 0x61C8864680B583EB  # For hashing by multiplication: odd, and from the golden ratio.
_BRIDGED_BYTES = 16 << 10  # Reading across a gap of this size costs about as much as one more system call.
_PRESENT_OR_SWAPPED = 62  # The two highest bits of a pagemap entry.
_LOADED_SEGMENT = 1
_MAPPING = re.compile(
    r"^(\w+)-(\w+) (\S+) (\w+) \S+ \d+ *(.*)\n(?:.*\n)*?Rss: +(\d+)(?s:.*?)Anonymous: +(\d+)(?s:.*?)Swap: +(\d+)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Mapping:
    start: int
    end: int
    mode: str
    offset: int
    name: str
    resident_bytes: int
    anonymous_bytes: int
    """Those that no file backs, swapped ones included."""

    @property
    def is_file(self) -> bool:
        return self.name.startswith("/")

    @property
    def is_shared(self) -> bool:
        return self.mode.endswith("s")


def read_mappings(smaps: str) -> list[Mapping]:
    found = _MAPPING.findall(Path(smaps).read_text(errors="replace"))
    return [
        Mapping(int(a, 16), int(b, 16), mode, int(offset, 16), name, int(rss) << 10, int(own) + int(swap) << 10)
        for a, b, mode, offset, name, rss, own, swap in found
    ]


class Image:
    """Raises `OSError` without the right to read the process."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.mappings = [m for m in read_mappings(f"/proc/{pid}/smaps") if m.end < 1 << 63]
        if not self.mappings:
            raise ProcessLookupError(pid)
        self._starts: Ints = np.array([m.start for m in self.mappings])
        self._ends: Ints = np.array([m.end for m in self.mappings])
        self.libraries = {m.name for m in self.mappings if m.is_file and "x" in m.mode}
        self.pages = self._resident_pages()  # First, since reading an untouched page maps one.
        self._memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)

    def close(self) -> None:
        os.close(self._memory)

    def is_alive(self) -> bool:
        return bool(self.text(self.mappings[0].start, 1) or self.text(self.mappings[-1].start, 1))

    def text(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            return b""

    def word(self, address: int) -> int:
        return int.from_bytes(self.text(address, 8), "little", signed=True)

    def words(self, start: int, end: int) -> Ints:
        """What cannot be read is zero."""
        words = np.zeros((end - start) // 8, np.int64)
        try:
            os.preadv(self._memory, [words.data], start)
        except OSError:
            return words
        return words

    def gather(self, addresses: Ints, count: int) -> Ints:
        """Return a row of so many words for each of these rising, aligned addresses."""
        rows = np.empty((len(addresses), count), np.int64)
        for part, start, words in self.windows(addresses, addresses + 8 * count):
            rows[part] = words[((addresses[part] - start) >> 3)[:, None] + np.arange(count)]
        return rows

    def windows(self, starts: Ints, ends: Ints) -> Iterator[tuple[slice, int, Ints]]:
        """Read rising ranges, none larger than a window. Yield which of them each read covers, its start and words."""
        if not len(starts):
            return
        is_apart = (starts[1:] - ends[:-1] > _BRIDGED_BYTES) | (np.diff(starts // WINDOW_BYTES) > 0)
        is_apart |= (
            starts[1:] >= self._ends[self._ends.searchsorted(starts[:-1], "right").clip(max=len(self._ends) - 1)]
        )
        bounds = [0, *(np.flatnonzero(is_apart) + 1).tolist(), len(starts)]
        for first, last in pairwise(bounds):
            start = int(starts[first])
            yield slice(first, last), start, self.words(start, int(ends[last - 1]))

    def resident_bytes(self, starts: Ints | int, ends: Ints | int) -> Ints:
        pages = self.pages.searchsorted(-(-ends // PAGE_BYTES)) - self.pages.searchsorted(starts // PAGE_BYTES)
        resident: Ints = np.minimum(pages * PAGE_BYTES, ends - starts)
        return resident

    def mapping_index(self, addresses: Ints) -> Ints:
        """Return -1 for an address that is in none."""
        index = self._starts.searchsorted(addresses, "right") - 1
        return np.where(addresses < self._ends[index], index, -1)

    def library_at(self, address: int) -> str | None:
        mapping = self.mappings[bisect_right(self.mappings, address, key=attrgetter("start")) - 1]
        return mapping.name if mapping.start <= address < mapping.end and mapping.name in self.libraries else None

    def globals(self) -> list[tuple[int, int, str]]:
        """Return the range of each library's writable data, which goes on past its file with the zeroed part."""
        ends = {m.name: self._loaded_end(m.start) for m in self.mappings if m.name in self.libraries and not m.offset}
        data = [m for m in self.mappings if m.name in self.libraries and m.mode == "rw-p"]
        last = {m.name: m for m in data}
        return [(m.start, max(m.end, ends.get(m.name, 0)) if last[m.name] is m else m.end, m.name) for m in data]

    def _loaded_end(self, base: int) -> int:
        """The headers are read from memory, since the file may be gone, or in another container."""
        header = self.text(base, PAGE_BYTES)
        if not header.startswith(b"\x7fELF\x02\x01"):
            return 0
        table_at, entry_bytes, count = struct.unpack_from("<32xQ14xHH", header)
        table = self.text(base + table_at, entry_bytes * count)
        entries = struct.iter_unpack("<I12xQ16xQ8x", table[: len(table) // 56 * 56])
        loaded = [(address, address + size) for kind, address, size in entries if kind == _LOADED_SEGMENT]
        size = max((end - min(loaded)[0] // PAGE_BYTES * PAGE_BYTES for _, end in loaded), default=0)
        return base + int(-(-size // PAGE_BYTES) * PAGE_BYTES)

    def _resident_pages(self) -> Ints:
        parts = [np.empty(0, np.int64)]
        with open(f"/proc/{self.pid}/pagemap", "rb", buffering=0) as pagemap:
            for mapping in self.mappings:
                first, last = mapping.start // PAGE_BYTES, mapping.end // PAGE_BYTES
                for page in range(first, last, WINDOW_BYTES // 8) if mapping.anonymous_bytes else ():
                    entries = os.pread(pagemap.fileno(), min(8 * (last - page), WINDOW_BYTES), 8 * page)
                    parts.append(page + np.flatnonzero(np.frombuffer(entries, np.int64) >> _PRESENT_OR_SWAPPED))
        return np.concatenate(parts)
