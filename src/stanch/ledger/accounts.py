"""Sum a process's blocks up by owner."""

from collections import Counter, defaultdict
from contextlib import closing

import numpy as np

from stanch.ledger import turnover
from stanch.ledger.assignment import Assignment
from stanch.ledger.blocks import Kind
from stanch.ledger.image import Flags, Image, Ints, Mapping, read_mappings
from stanch.model.ledger import CODE, MALLOC, MAPPED_FILES, PYMALLOC, Census, Row, Weights
from stanch.model.records import Root

_UNREAD = ("allocator", "unexplained")


_BLOCKS_DESCRIBED = 20_000  # Enough to find any class that has a thousandth of the blocks.
_MOST_CLASSES = 3
_LARGEST_MESSAGE_BYTES = 1 << 20  # A larger block that goes is mostly a table that has been resized.
_MOST_REMEMBERED = 256  # Processes, as many as are watched.
_SHARED_MEMORY = ("/dev/shm/", "/memfd:", "/dev/zero", "/SYSV", "[anon_shmem")

_marks: dict[int, turnover.Marks] = {}


def take(image_pid: int, live_pid: int, live_smaps: str, census: Census | None) -> tuple[Weights | None, list[Row]]:
    """Return what each Python object of the census keeps, and the accounts of all the rest.

    A copy has let go of the files and the shared memory that the live process maps.
    """
    live = read_mappings(live_smaps)
    with closing(Image(image_pid)) as image:
        ledger = _Sums(Assignment(image, [m for m in live if _is_shared_memory(m)], census))
        earlier, _marks[live_pid] = _marks.pop(live_pid, None), ledger.mark()
        released = turnover.released_bytes(earlier, _marks[live_pid]) if earlier else {}
        if len(_marks) > _MOST_REMEMBERED:
            del _marks[next(iter(_marks))]
        weights = ledger.weigh_objects(census, released) if census else None
        rows = ledger.rows(released) + _file_rows(live)
        if not image.is_alive():
            raise ProcessLookupError(image_pid)
    return weights, rows


def _is_shared_memory(mapping: Mapping) -> bool:
    return mapping.is_shared and mapping.name.startswith(_SHARED_MEMORY)


def _file_rows(live: list[Mapping]) -> list[Row]:
    """Files are not named: a name may be the user's data."""
    code = {m.name for m in live if "x" in m.mode}
    sizes: Counter[tuple[Root, str]] = Counter()
    for mapping in live:
        if mapping.is_file and not _is_shared_memory(mapping):
            is_code = mapping.name in code
            sizes["files", CODE if is_code else MAPPED_FILES] += max(
                0, mapping.resident_bytes - mapping.anonymous_bytes
            )
            if not is_code:
                sizes["unexplained", "changed pages of mapped files"] += mapping.anonymous_bytes
            elif mapping.mode != "rw-p":
                sizes["globals", "all libraries, read-only"] += mapping.anonymous_bytes
    return [Row(root, label, 1, size) for (root, label), size in sizes.items() if size]


class _Sums:
    def __init__(self, found: Assignment) -> None:
        self._found = found
        self._pooled_bytes = 0

    def mark(self) -> turnover.Marks:
        """An object is known again by its address, and an account by its name."""
        blocks = self._found.blocks
        drawn = turnover.draw(blocks.starts)
        drawn = drawn[(blocks.kinds[drawn] == Kind.CHUNK) & (blocks.resident_bytes[drawn] <= _LARGEST_MESSAGE_BYTES)]
        identities = np.concatenate([self._addresses(), np.fromiter(map(hash, self._found.accounts), np.int64)])
        return turnover.mark(
            self._found.image, blocks.starts[drawn], blocks.ends[drawn], identities[self._found.owners[drawn]]
        )

    def weigh_objects(self, census: Census, released: dict[int, int]) -> Weights:
        blocks, objects, count = self._found.blocks, self._found.objects, self._found.first_account
        is_objects = self._found.owners < count

        def total(is_counted: Flags, sizes: Ints) -> Ints:
            return np.bincount(self._found.owners[is_counted], sizes[is_counted], count).astype(np.int64)

        kept = total(is_objects, blocks.resident_bytes)
        # Where the memory is in an allocator that cannot be read, the object's own word for its size stands.
        estimates, types = np.frombuffer(census.estimates, np.int64), np.zeros(count, np.int64)
        types[np.frombuffer(census.numbers, np.int64)] = np.frombuffer(census.types, np.int64)
        is_unread = np.isin(types, census.pooled_types) | (blocks.malloc_free_bytes is None)
        pooled = np.where(is_unread, (estimates - kept).clip(0), 0)
        pools = [owner for (root, _), owner in self._found.accounts.items() if root in _UNREAD]
        unread_bytes = blocks.resident_bytes[np.isin(self._found.owners, pools)].sum()
        pooled = (pooled * min(1.0, unread_bytes / max(1, pooled.sum()))).astype(np.int64)  # The rest is in files.
        self._pooled_bytes = int(pooled.sum())

        is_native = is_objects & (blocks.kinds != Kind.SMALL_OBJECT)
        is_native[objects.blocks] = False
        is_native[is_native] = ~np.isin(types, census.plain_types)[self._found.owners[is_native]]
        native = total(is_native, blocks.resident_bytes)
        untouched = total(is_objects, (blocks.ends - blocks.starts - blocks.resident_bytes).clip(0))
        gone, addresses = np.zeros(count, np.int64), self._addresses()
        with_turnover = np.flatnonzero(native)
        with_turnover = with_turnover[np.isin(addresses[with_turnover], list(released))]
        gone[with_turnover] = [released[address] for address in addresses[with_turnover].tolist()]
        special = np.flatnonzero(native | untouched)
        return Weights(
            (kept + pooled).tobytes(),
            np.stack([special, native[special], untouched[special], gone[special]], 1).tobytes(),
            self._describe(is_native, types),
        )

    def rows(self, released: dict[int, int]) -> list[Row]:
        blocks, first = self._found.blocks, self._found.first_account
        is_others = self._found.owners >= first
        sizes = np.bincount(
            self._found.owners[is_others] - first, blocks.resident_bytes[is_others], len(self._found.accounts)
        )
        counts = np.bincount(self._found.owners[is_others] - first, minlength=len(self._found.accounts))
        classes = self._describe(is_others & (blocks.kinds == Kind.CHUNK), np.arange(first + len(self._found.accounts)))
        rows, pooled = [], self._pooled_bytes
        python_types = {self._found.names.all[index] for index in self._found.names.python_types}
        for (root, label), owner in sorted(self._found.accounts.items(), key=lambda item: -sizes[item[1] - first]):
            size = int(sizes[owner - first])
            if root in _UNREAD:
                size, pooled = max(0, size - pooled), max(0, pooled - size)
            count = self._found.heads.get(owner) or int(counts[owner - first])
            rows.append(
                Row(
                    root,
                    label,
                    count,
                    size,
                    classes.get(owner, ""),
                    released.get(hash((root, label)), 0),
                    label in python_types,
                )
            )
        rows.append(Row("free", MALLOC, 1, blocks.malloc_free_bytes or 0))
        rows.append(Row("free", PYMALLOC, 1, blocks.python_free_bytes))
        return [row for row in rows if row.bytes]

    def _addresses(self) -> Ints:
        return np.frombuffer(self._found.census.addresses if self._found.census else b"", np.int64)[
            : self._found.first_account
        ]

    def _describe(self, is_described: Flags, group_of_owner: Ints) -> dict[int, str]:
        """Name the commonest classes among the blocks of each group."""
        blocks, chosen = self._found.blocks, np.flatnonzero(is_described)
        chosen = chosen[:: 1 + len(chosen) // _BLOCKS_DESCRIBED]
        names = self._found.names.of_blocks(blocks.starts[chosen], blocks.ends[chosen] - blocks.starts[chosen])
        found: dict[int, Counter[int]] = defaultdict(Counter)
        named = chosen[names >= 0]
        columns = group_of_owner[self._found.owners[named]], names[names >= 0], blocks.resident_bytes[named]
        for group, name, size in zip(*(column.tolist() for column in columns), strict=True):
            found[group][name] += size
        return {
            group: ", ".join(self._found.names.all[name] for name, _ in sizes.most_common(_MOST_CLASSES))
            for group, sizes in found.items()
        }
