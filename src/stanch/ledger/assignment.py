"""Give each block its owner."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from stanch.ledger import blocks as survey
from stanch.ledger import pointers as search
from stanch.ledger.blocks import Kind
from stanch.ledger.image import PAGE_BYTES, Flags, Image, Ints, Mapping
from stanch.ledger.names import Names, allocator_in, library_name
from stanch.ledger.owners import NOBODY, spread, spread_near
from stanch.model.ledger import Census
from stanch.model.records import Root

_SMALL_MAPPING_BYTES = 64 * PAGE_BYTES  # The main thread's own data is in one.
_HEAD_START_LEVELS = 4  # An extension's object is a few wrappers from its data, and a dangling global only one.
_LOST = NOBODY - 1
_POOL_BYTES = 1 << 20  # A library whose globals lead to less than this is not searched for an allocator's name.


@dataclass(frozen=True)
class Objects:
    """The census's objects that lie in blocks."""

    blocks: Ints
    numbers: Ints
    types: Ints
    addresses: Ints


class Assignment:
    """An owner is a Python object's number, or else counts on from those, through `accounts`."""

    def __init__(self, image: Image, shared: list[Mapping], census: Census | None) -> None:
        self.image, self.names = image, Names(image)
        self.blocks = blocks = survey.find(image, shared)
        self.owners = np.full(len(blocks.starts), NOBODY)
        self.accounts: dict[tuple[Root, str], int] = {}
        self.census = census
        self.first_account = len(census.estimates) // 8 if census else 0
        self.objects = self._place(census)
        self.owners[self.objects.blocks] = self.objects.numbers
        self.heads: Counter[int] = Counter()
        """By account, how many things it has, where its blocks have been told apart by type."""
        self._assign()

    def _assign(self) -> None:
        """Better evidence goes first, and what it has settled stays so."""
        owners, kinds = self.owners, self.blocks.kinds
        libraries = np.flatnonzero(kinds == Kind.GLOBALS)
        for block in libraries.tolist():
            owners[block] = self._account("globals", library_name(self.blocks.libraries[block]))
        owners[np.isin(kinds, (Kind.STACK, Kind.THREAD_DATA))] = threads = self._account("threads", "threads")
        pointers = self._pointers()
        self._assign_allocators(pointers, libraries)
        if self.census is None:
            self._assign_by_type(pointers, "type", heads_first=False)
        credible = pointers.credible(self.blocks)
        is_pointed_to, is_pointing = np.zeros((2, len(owners)), bool)
        is_pointed_to[pointers.targets] = is_pointing[pointers.sources] = True

        # The interpreter's own data leads to dead objects and finished calls, so it waits with the threads'.
        interpreter = self.blocks.containing(np.array(self.census.leaf_types if self.census else [], np.int64))
        objects, is_users = self.objects.blocks, self.objects.numbers < (self.census.users if self.census else 0)
        # A large block that was reused whole can have enough left-over pointers to pass for a table.
        ahead = spread_near(
            owners, pointers.credible(self.blocks, trusts_tables=False), objects[is_users], _HEAD_START_LEVELS
        )
        # A chain whose entries reuse each other's memory can also be entered from its far end.
        regular = pointers.where(pointers.is_regular)
        spread(owners, regular, ahead)
        ahead = np.flatnonzero((owners != NOBODY) & (owners < (self.census.users if self.census else 0)))
        spread(owners, credible, np.concatenate([ahead, objects[~is_users], np.setdiff1d(libraries, interpreter)]))
        is_small = self.blocks.ends - self.blocks.starts <= _SMALL_MAPPING_BYTES
        owners[(kinds == Kind.ANONYMOUS) & (owners == NOBODY) & is_small & is_pointing] = threads
        spread(owners, credible, np.flatnonzero((owners != NOBODY) & (kinds >= Kind.GLOBALS) & (kinds != Kind.STACK)))

        # What a lost block leads to by regular pointers is lost too, whatever else happens to point into it.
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
        self.heads[self._account("lost", "native blocks")] = int((owners == NOBODY).sum())
        owners[owners == NOBODY] = self._account("lost", "native blocks")

    def _account(self, root: Root, label: str) -> int:
        return self.accounts.setdefault((root, label), self.first_account + len(self.accounts))

    def _owned(self, among: Flags) -> Ints:
        """In the order of their owners, which puts the user's objects first."""
        found = np.flatnonzero((self.owners != NOBODY) & among)
        return found[self.owners[found].argsort(kind="stable")]

    def _place(self, census: Census | None) -> Objects:
        columns = (census.addresses, census.numbers, census.types) if census else (b"", b"", b"")
        addresses, numbers, types = (np.frombuffer(column, np.int64) for column in columns)
        blocks = self.blocks.containing(addresses)
        placed = np.flatnonzero((blocks >= 0) & (self.blocks.kinds[blocks] <= Kind.SMALL_OBJECT))
        first = np.full(len(self.owners), len(blocks))
        first[blocks[placed[::-1]]] = placed[::-1]  # An object may lie inside another's block.
        placed = placed[first[blocks[placed]] == placed]
        return Objects(blocks[placed], numbers[placed], types[placed], addresses[placed])

    def _pointers(self) -> search.Pointers:
        """What is known to be data is not searched: it keeps whatever its memory held before."""
        objects, census = self.objects, self.census
        is_source = self.blocks.kinds != Kind.SHARED
        # A chunk's holder may also use the first word of the next one's header.
        ends = self.blocks.ends + 8 * (self.blocks.kinds == Kind.CHUNK)
        if census:
            is_source[objects.blocks[np.isin(objects.types, census.leaf_types)]] = False
            types, sizes = np.array(sorted([(0, 0), *census.field_bytes.items()])).T
            index = types.searchsorted(objects.types, "right") - 1
            # From 3.13 an instance's values follow its fields, but the walk has found those.
            fixed = np.flatnonzero(types[index] == objects.types)
            field_ends = objects.addresses[fixed] + sizes[index[fixed]] & -8
            ends[objects.blocks[fixed]] = np.minimum(ends[objects.blocks[fixed]], field_ends)
        pointers = search.find(self.image, self.blocks, ends, is_source, self.owners == NOBODY)
        if census is None:
            return pointers
        has_buffer = np.zeros(len(is_source), bool)
        has_buffer[objects.blocks[np.isin(objects.types, census.buffer_types)]] = True
        credible = pointers.credible(self.blocks)
        to_buffers = credible.where(has_buffer[credible.sources])
        to_buffers = to_buffers.where(self.blocks.kinds[to_buffers.targets] <= Kind.SMALL_OBJECT)
        # An array and its views point to one buffer, and only the array counts it in its size.
        owning = np.flatnonzero(has_buffer[objects.blocks])
        sizes = np.frombuffer(census.estimates, np.int64)[objects.numbers[owning]]
        spread(self.owners, to_buffers, objects.blocks[owning[np.argsort(-sizes, kind="stable")]])
        is_source[to_buffers.targets] = False
        return pointers.where(is_source[pointers.sources])

    def _assign_allocators(self, pointers: search.Pointers, libraries: Ints) -> None:
        """Another allocator's memory is the mappings that its globals lead to, directly or through each other."""
        blocks = self.blocks
        among_mappings = pointers.where(blocks.kinds[pointers.targets] == Kind.ANONYMOUS)
        is_roomy = blocks.ends - blocks.starts >= _POOL_BYTES
        claims = np.bincount(among_mappings.sources, is_roomy[among_mappings.targets], len(is_roomy))[libraries]
        for block in libraries[np.argsort(-claims)[: np.count_nonzero(claims)]].tolist():
            path = blocks.libraries[block]
            # CPython contains mimalloc from 3.13, and uses it only in place of its own pools.
            is_unused = library_name(path).startswith(("python", "libpython")) and Kind.SMALL_OBJECT in blocks.kinds
            if not is_unused and (name := allocator_in(path, f"/proc/{self.image.pid}/root")):
                own, self.owners[block] = (
                    self.owners[block],
                    self._account("allocator", f"{name} in {library_name(path)}"),
                )
                spread(self.owners, among_mappings.where(is_roomy[among_mappings.targets]), np.array([block]))
                self.owners[block] = own

    def _assign_by_type(self, pointers: search.Pointers, root: Root, heads_first: bool) -> None:
        """A block that begins like an object is one, and owns what it points to."""
        blocks, owners = self.blocks, self.owners
        open_blocks = np.flatnonzero((owners == NOBODY) & (blocks.kinds <= Kind.SMALL_OBJECT))
        starts = blocks.starts[open_blocks]
        names = self.names.of_blocks(starts, blocks.ends[open_blocks] - starts)
        is_python = np.isin(names, list(self.names.python_types))
        pointers = pointers.where(pointers.is_firm & (owners[pointers.sources] == NOBODY))
        is_head = np.ones(len(owners), bool)
        is_head[pointers.targets] = False
        waves = [is_python & is_head[open_blocks], is_python, (names >= 0) & is_head[open_blocks], names >= 0]
        for wave in waves if heads_first else [is_python]:
            wave = wave & (owners[open_blocks] == NOBODY)
            distinct, which, counts = np.unique(names[wave], return_inverse=True, return_counts=True)
            accounts = [self._account(root, self.names.all[name]) for name in distinct.tolist()]
            self.heads.update(dict(zip(accounts, counts.tolist(), strict=True)))
            owners[open_blocks[wave]] = np.array(accounts, np.int64)[which]
            spread(owners, pointers, open_blocks[wave])
