"""Walk the entries of a large container together, in iterators that run in C, with no parent noted for each."""

from __future__ import annotations

from _collections import defaultdict, deque  # type: ignore[import-not-found]
from gc import get_freeze_count, get_referents, is_tracked
from itertools import chain, compress, repeat
from operator import eq, length_hint, ne, sub
from sys import getrefcount

from stanch.probe.heap import weight

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from stanch.probe.heap.kinds import Kind, Kinds

LEAST = 4096
"""Fewer objects are walked one by one. That includes the entries of any namespace, which have names."""
MOST_OPENED = 1000
"""Only so many members of a path are looked into, and the figures below it are scaled."""

_ONE_REFERRER = next(map(getrefcount, [[]])) + 1  # The count of an object with one, once it is in a list here.


class Batch:
    """Stands in the forest for many objects of one type."""

    def __init__(self, kind: Kind, members: list[object]) -> None:
        self.kind, self.members = kind, members

    def weight(self) -> int:
        """The batch itself counts as one of its objects."""
        count = len(self.members)
        return sum(self._each(self.kind.size), self.kind.fixed_bytes * count + weight.ONE_OBJECT * (count - 1))

    def references(self) -> list[object]:
        if self.kind.references is get_referents:
            return get_referents(*self.members)
        return list(chain.from_iterable(self._each(self.kind.references)))

    def _each(self, read: Callable[[Any], Any] | None) -> list[Any]:
        """Pass over a member that cannot be read."""
        results: list[Any] = []
        remaining = iter(self.members)
        while read and length_hint(remaining):
            try:
                results += map(read, remaining)
            except Exception:
                continue
        return results


class Batches(list[Batch]):
    """Use this while the result of `gc.get_objects()` is held."""

    def __init__(self, kinds: Kinds, seen: set[int]) -> None:
        self._kinds, self._seen = kinds, seen
        self._has_frozen = get_freeze_count() >= LEAST  # Python 3.12 itself freezes a few hundred immortal objects.

    def gather(self, targets: list[object], is_opened: bool) -> list[object]:
        """Empty `targets`, and return those that are new: the rare types one by one, and the others as batches.

        If their parent `is_opened`, a sample of each batch comes before it, also one by one.
        """
        by_type: dict[int, list[object]] = defaultdict(list)
        deque(map(list.append, map(by_type.__getitem__, map(id, map(type, targets))), targets), 0)
        targets.clear()
        children: list[object] = []
        for alike in by_type.values():
            kind = self._kinds.of(alike[0])
            members = self._claim(alike, kind)
            if len(members) < LEAST:
                children += members
                continue
            if is_opened:
                sample = slice(None, None, 1 + len(members) // MOST_OPENED)
                children += members[sample]
                del members[sample]
            self.append(Batch(kind, members))
            children.append(self[-1])
        return children

    def _claim(self, alike: list[object], kind: Kind) -> list[object]:
        """Return each object that is new, once. One with a single referrer cannot be met again, and is not noted."""
        counts = map(getrefcount, alike)
        is_listed = kind.has_gc and not self._has_frozen  # In the gc's list, which is then one more referrer.
        referrers = list(map(sub, counts, map(is_tracked, alike)) if is_listed else counts)
        if referrers.count(_ONE_REFERRER) == len(alike):
            return alike
        shared = list(compress(alike, map(ne, referrers, repeat(_ONE_REFERRER))))
        fresh = dict(zip(map(id, shared), shared, strict=True))
        for address in self._seen.intersection(fresh):
            del fresh[address]
        self._seen.update(fresh)
        return [*compress(alike, map(eq, referrers, repeat(_ONE_REFERRER))), *fresh.values()]
