"""Sum a process's blocks up by owner."""

from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from stanch.ledger import blocks as survey
from stanch.ledger import pointers as search
from stanch.ledger import turnover
from stanch.ledger.blocks import Kind
from stanch.ledger.image import PAGE_BYTES, Flags, Image, Ints, Mapping, read_mappings
from stanch.ledger.names import Names, allocator_in, library_name
from stanch.ledger.owners import NOBODY, spread, spread_near
from stanch.model.ledger import CODE, MALLOC, MAPPED_FILES, PYMALLOC, Census, Row, Weights
from stanch.model.records import Root

_SMALL_MAPPING_BYTES = 64 * PAGE_BYTES  # The main thread's own data is in one.
_UNREAD = ("allocator", "unexplained")
_HEAD_START_LEVELS = (
    4  # An extension's object is often a few wrappers away from its data, and a dangling global is one.
)
_LOST = NOBODY - 1
_POOL_BYTES = 1 << 20  # A library whose globals lead to less than this is not searched for an allocator's name.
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
        ledger = _Ledger(image, [m for m in live if _is_shared_memory(m)], census)
        ledger.assign()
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


@dataclass(frozen=True)
class _Objects:
    """The census's objects that lie in blocks."""

    blocks: Ints
    numbers: Ints
    types: Ints
    addresses: Ints


class _Ledger:
    """An owner is a Python object's number, or else counts on from those, through `_accounts`."""

    def __init__(self, image: Image, shared: list[Mapping], census: Census | None) -> None:
        self._image, self._names = image, Names(image)
        self._blocks = blocks = survey.find(image, shared)
        self._owners = np.full(len(blocks.starts), NOBODY)
        self._accounts: dict[tuple[Root, str], int] = {}
        self._census = census
        self._first_account = len(census.estimates) // 8 if census else 0
        self._objects = self._place(census)
        self._owners[self._objects.blocks] = self._objects.numbers
        self._pooled_bytes = 0
        self._heads: Counter[int] = Counter()

    def assign(self) -> None:
        """Better evidence goes first, and what it has settled stays so."""
        owners, kinds = self._owners, self._blocks.kinds
        libraries = np.flatnonzero(kinds == Kind.GLOBALS)
        for block in libraries.tolist():
            owners[block] = self._account("globals", library_name(self._blocks.libraries[block]))
        owners[np.isin(kinds, (Kind.STACK, Kind.THREAD_DATA))] = threads = self._account("threads", "threads")
        pointers = self._pointers()
        self._assign_allocators(pointers, libraries)
        if self._census is None:
            self._assign_by_type(pointers, "type", heads_first=False)
        credible = pointers.credible(len(owners))
        is_pointed_to, is_pointing = np.zeros((2, len(owners)), bool)
        is_pointed_to[pointers.targets] = is_pointing[pointers.sources] = True

        # The interpreter's own data leads to dead objects and finished calls, so it waits with the threads'.
        interpreter = self._blocks.containing(np.array(self._census.leaf_types if self._census else [], np.int64))
        objects, is_users = self._objects.blocks, self._objects.numbers < (self._census.users if self._census else 0)
        ahead = spread_near(owners, credible, objects[is_users], _HEAD_START_LEVELS)
        spread(owners, credible, np.concatenate([ahead, objects[~is_users], np.setdiff1d(libraries, interpreter)]))
        is_small = self._blocks.ends - self._blocks.starts <= _SMALL_MAPPING_BYTES
        owners[(kinds == Kind.ANONYMOUS) & (owners == NOBODY) & is_small & is_pointing] = threads
        spread(owners, credible, np.flatnonzero((owners != NOBODY) & (kinds >= Kind.GLOBALS) & (kinds != Kind.STACK)))

        # What a lost block leads to by regular pointers is lost too, whatever else happens to point into it.
        regular = pointers.where(pointers.is_regular)
        lost = np.flatnonzero(~is_pointed_to & (owners == NOBODY) & (kinds <= Kind.SMALL_OBJECT))
        reach = owners.copy()
        reach[lost] = _LOST
        spread(reach, regular, lost)
        doubtful = pointers.where(reach[pointers.targets] == NOBODY)
        for evidence in (doubtful.where(doubtful.is_firm), doubtful):
            spread(owners, evidence, self._owned(kinds != Kind.STACK))

        # Stacks are mostly what earlier calls left there, and nothing is known of an unclaimed mapping.
        owners[(kinds == Kind.ANONYMOUS) & (owners == NOBODY)] = self._account("unexplained", "anonymous mappings")
        owners[(kinds == Kind.SHARED) & (owners == NOBODY)] = self._account("shared", "shared memory")
        spread(owners, doubtful.where(doubtful.is_firm), np.flatnonzero(np.isin(kinds, (Kind.STACK, Kind.ANONYMOUS))))
        self._assign_by_type(pointers, "lost", heads_first=True)
        self._heads[self._account("lost", "native blocks")] = int((owners == NOBODY).sum())
        owners[owners == NOBODY] = self._account("lost", "native blocks")

    def mark(self) -> turnover.Marks:
        """An object is known again by its address, and an account by its name."""
        blocks = self._blocks
        drawn = turnover.draw(blocks.starts)
        drawn = drawn[(blocks.kinds[drawn] == Kind.CHUNK) & (blocks.resident_bytes[drawn] <= _LARGEST_MESSAGE_BYTES)]
        identities = np.concatenate([self._addresses(), np.fromiter(map(hash, self._accounts), np.int64)])
        return turnover.mark(self._image, blocks.starts[drawn], blocks.ends[drawn], identities[self._owners[drawn]])

    def weigh_objects(self, census: Census, released: dict[int, int]) -> Weights:
        blocks, objects, count = self._blocks, self._objects, self._first_account
        is_objects = self._owners < count

        def total(is_counted: Flags, sizes: Ints) -> Ints:
            return np.bincount(self._owners[is_counted], sizes[is_counted], count).astype(np.int64)

        kept = total(is_objects, blocks.resident_bytes)
        # Where the memory is in an allocator that cannot be read, the object's own word for its size stands.
        estimates, types = np.frombuffer(census.estimates, np.int64), np.zeros(count, np.int64)
        types[np.frombuffer(census.numbers, np.int64)] = np.frombuffer(census.types, np.int64)
        is_unread = np.isin(types, census.pooled_types) | (blocks.malloc_free_bytes is None)
        pooled = np.where(is_unread, (estimates - kept).clip(0), 0)
        pools = [owner for (root, _), owner in self._accounts.items() if root in _UNREAD]
        unread_bytes = blocks.resident_bytes[np.isin(self._owners, pools)].sum()
        pooled = (pooled * min(1.0, unread_bytes / max(1, pooled.sum()))).astype(np.int64)  # The rest is in files.
        self._pooled_bytes = int(pooled.sum())

        is_native = is_objects & (blocks.kinds != Kind.SMALL_OBJECT)
        is_native[objects.blocks] = False
        is_native[is_native] = ~np.isin(types, census.plain_types)[self._owners[is_native]]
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
        blocks, first = self._blocks, self._first_account
        is_others = self._owners >= first
        sizes = np.bincount(self._owners[is_others] - first, blocks.resident_bytes[is_others], len(self._accounts))
        counts = np.bincount(self._owners[is_others] - first, minlength=len(self._accounts))
        classes = self._describe(is_others & (blocks.kinds == Kind.CHUNK), np.arange(first + len(self._accounts)))
        rows, pooled = [], self._pooled_bytes
        python_types = {self._names.all[index] for index in self._names.python_types}
        for (root, label), owner in sorted(self._accounts.items(), key=lambda item: -sizes[item[1] - first]):
            size = int(sizes[owner - first])
            if root in _UNREAD:
                size, pooled = max(0, size - pooled), max(0, pooled - size)
            count = self._heads.get(owner) or int(counts[owner - first])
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
        return np.frombuffer(self._census.addresses if self._census else b"", np.int64)[: self._first_account]

    def _account(self, root: Root, label: str) -> int:
        return self._accounts.setdefault((root, label), self._first_account + len(self._accounts))

    def _owned(self, among: Flags) -> Ints:
        """In the order of their owners, which puts the user's objects first."""
        found = np.flatnonzero((self._owners != NOBODY) & among)
        return found[self._owners[found].argsort(kind="stable")]

    def _place(self, census: Census | None) -> _Objects:
        columns = (census.addresses, census.numbers, census.types) if census else (b"", b"", b"")
        addresses, numbers, types = (np.frombuffer(column, np.int64) for column in columns)
        blocks = self._blocks.containing(addresses)
        placed = np.flatnonzero((blocks >= 0) & (self._blocks.kinds[blocks] <= Kind.SMALL_OBJECT))
        first = np.full(len(self._owners), len(blocks))
        first[blocks[placed[::-1]]] = placed[::-1]  # An object may lie inside another's block.
        placed = placed[first[blocks[placed]] == placed]
        return _Objects(blocks[placed], numbers[placed], types[placed], addresses[placed])

    def _pointers(self) -> search.Pointers:
        """What is known to be data is not searched: it keeps whatever its memory held before."""
        objects, census = self._objects, self._census
        is_source = self._blocks.kinds != Kind.SHARED
        # A chunk's holder may also use the first word of the next one's header.
        ends = self._blocks.ends + 8 * (self._blocks.kinds == Kind.CHUNK)
        if census:
            is_source[objects.blocks[np.isin(objects.types, census.leaf_types)]] = False
            types, sizes = np.array(sorted([(0, 0), *census.field_bytes.items()])).T
            index = types.searchsorted(objects.types, "right") - 1
            # From 3.13 an instance's values follow its fields, but the walk has found those.
            fixed = np.flatnonzero(types[index] == objects.types)
            field_ends = objects.addresses[fixed] + sizes[index[fixed]] & -8
            ends[objects.blocks[fixed]] = np.minimum(ends[objects.blocks[fixed]], field_ends)
        pointers = search.find(self._image, self._blocks, ends, is_source, self._owners == NOBODY)
        if census is None:
            return pointers
        has_buffer = np.zeros(len(is_source), bool)
        has_buffer[objects.blocks[np.isin(objects.types, census.buffer_types)]] = True
        credible = pointers.credible(len(is_source))
        to_buffers = credible.where(has_buffer[credible.sources])
        to_buffers = to_buffers.where(self._blocks.kinds[to_buffers.targets] <= Kind.SMALL_OBJECT)
        # An array and its views point to one buffer, and only the array counts it in its size.
        owning = np.flatnonzero(has_buffer[objects.blocks])
        sizes = np.frombuffer(census.estimates, np.int64)[objects.numbers[owning]]
        spread(self._owners, to_buffers, objects.blocks[owning[np.argsort(-sizes, kind="stable")]])
        is_source[to_buffers.targets] = False
        return pointers.where(is_source[pointers.sources])

    def _assign_allocators(self, pointers: search.Pointers, libraries: Ints) -> None:
        """Another allocator's memory is the mappings that its globals lead to, directly or through each other."""
        blocks = self._blocks
        among_mappings = pointers.where(blocks.kinds[pointers.targets] == Kind.ANONYMOUS)
        is_roomy = blocks.ends - blocks.starts >= _POOL_BYTES
        claims = np.bincount(among_mappings.sources, is_roomy[among_mappings.targets], len(is_roomy))[libraries]
        for block in libraries[np.argsort(-claims)[: np.count_nonzero(claims)]].tolist():
            path = blocks.libraries[block]
            if name := allocator_in(path, f"/proc/{self._image.pid}/root"):
                own, self._owners[block] = (
                    self._owners[block],
                    self._account("allocator", f"{name} in {library_name(path)}"),
                )
                spread(self._owners, among_mappings.where(is_roomy[among_mappings.targets]), np.array([block]))
                self._owners[block] = own

    def _assign_by_type(self, pointers: search.Pointers, root: Root, heads_first: bool) -> None:
        """A block that begins like an object is one, and owns what it points to."""
        blocks, owners = self._blocks, self._owners
        open_blocks = np.flatnonzero((owners == NOBODY) & (blocks.kinds <= Kind.SMALL_OBJECT))
        starts = blocks.starts[open_blocks]
        names = self._names.of_blocks(starts, blocks.ends[open_blocks] - starts)
        is_python = np.isin(names, list(self._names.python_types))
        pointers = pointers.where(pointers.is_firm & (owners[pointers.sources] == NOBODY))
        is_head = np.ones(len(owners), bool)
        is_head[pointers.targets] = False
        waves = [is_python & is_head[open_blocks], is_python, (names >= 0) & is_head[open_blocks], names >= 0]
        for wave in waves if heads_first else [is_python]:
            wave = wave & (owners[open_blocks] == NOBODY)
            distinct, which, counts = np.unique(names[wave], return_inverse=True, return_counts=True)
            accounts = [self._account(root, self._names.all[name]) for name in distinct.tolist()]
            self._heads.update(dict(zip(accounts, counts.tolist(), strict=True)))
            owners[open_blocks[wave]] = np.array(accounts, np.int64)[which]
            spread(owners, pointers, open_blocks[wave])

    def _describe(self, is_described: Flags, group_of_owner: Ints) -> dict[int, str]:
        """Name the commonest classes among the blocks of each group."""
        blocks, chosen = self._blocks, np.flatnonzero(is_described)
        chosen = chosen[:: 1 + len(chosen) // _BLOCKS_DESCRIBED]
        names = self._names.of_blocks(blocks.starts[chosen], blocks.ends[chosen] - blocks.starts[chosen])
        found: dict[int, Counter[int]] = defaultdict(Counter)
        named = chosen[names >= 0]
        columns = group_of_owner[self._owners[named]], names[names >= 0], blocks.resident_bytes[named]
        for group, name, size in zip(*(column.tolist() for column in columns), strict=True):
            found[group][name] += size
        return {
            group: ", ".join(self._names.all[name] for name, _ in sizes.most_common(_MOST_CLASSES))
            for group, sizes in found.items()
        }
