"""Compare snapshots path by path, and find where the bytes pile up."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median_low

from stanch.model.records import HeapNode, Snapshot

NATIVE_CODE = "native code"

_LEAST_USUAL_PACE = 0.15
_MOST_IMPORT_BYTES = 300_000
_LEAST_PACE_BESIDE_IMPORT = 0.6
_CROWD = 8
_FEWEST_NEW = 4
_OWN_SHARE = 0.3  # A path must gain this share of its parent's gain to explain it.
_LEAST_BYTES = 256
_LEAST_BYTES_WITHOUT_ITEMS = 64_000
_MOST_EXTRA_STEPS = 3
_MOST_TYPES = 3
_SEALED = ("functools._lru_cache_wrapper", "_queue.SimpleQueue")  # Their insides have no names.
_PLAIN_TYPES = frozenset(
    {"dict", "list", "tuple", "set", "frozenset", "str", "bytes", "bytearray", "int", "float", "cell", "method"}
    | {"collections.deque", "collections.OrderedDict", "collections.defaultdict", "numpy.ndarray"}
)


@dataclass(frozen=True)
class Holder:
    """A place where objects piled up, over the last run of snapshots in which they did."""

    expression: str
    container: str
    """The expression up to the container itself."""
    owner_type: str
    """Of the nearest object on the path that is more than a plain container."""
    types: tuple[str, ...]
    seconds: float
    bytes_gained: float
    objects_gained: float
    items_gained: float
    total_bytes: float
    still_growing: bool
    snapshots: int
    last_pace: float
    """Between the last two of them, as a share of the pace over all."""
    limit_items: int | None
    limit_bytes: float | None
    is_served: bool
    """It is a queue whose head moves on."""
    is_opaque: bool
    """Its objects may own memory that the heap does not show."""
    is_users: bool
    is_thread_local: bool
    """It grows because there are more and more threads with such a local."""

    @property
    def bytes_per_second(self) -> float:
        return self.bytes_gained / self.seconds

    @property
    def items_per_second(self) -> float:
        return self.items_gained / self.seconds


def find(snapshots: Sequence[Snapshot], is_trial: bool = False) -> list[Holder]:
    """Return the holders, those that gained the most bytes first."""
    if len(snapshots) < 2 or snapshots[0].seconds == snapshots[-1].seconds:
        return []
    growth = _Growth(snapshots, is_trial)
    roots = [index for index, node in enumerate(growth.nodes) if node.root not in ("", "garbage")]
    holders = [holder for root in roots if growth.grows(root) for holder in growth.holders_under(root)]
    return _merge_insides(sorted(holders, key=lambda holder: -holder.bytes_per_second))


def largest(snapshot: Snapshot) -> tuple[str | None, str | None]:
    """Return the expression and the type of what holds the most in one snapshot."""
    return _Growth([replace(snapshot, nodes=()), snapshot], False).largest()


def heavy(snapshot: Snapshot, least_bytes: float) -> list[tuple[str, int]]:
    """Return the expression and size of every path that holds so much."""
    growth = _Growth([snapshot], False)
    sizes = [node.total_bytes + node.device_bytes for node in snapshot.nodes]
    return [(growth.expression(index), size) for index, size in enumerate(sizes) if size >= least_bytes]


def _merge_insides(holders: list[Holder]) -> list[Holder]:
    """Make one holder of several inside one extension object, or inside native code: the user can reach no further."""
    merged: dict[str, Holder] = {}
    for index, holder in enumerate(holders):
        outside, is_inside, _ = holder.expression.partition(" → <")
        key = outside if is_inside and holder.still_growing else str(index)
        if first := merged.get(key):
            is_telling = holder.bytes_per_second >= _OWN_SHARE / 10 * first.bytes_per_second
            holder = replace(
                first,
                expression=outside if is_telling else first.expression,
                types=tuple(dict.fromkeys(first.types + holder.types[:is_telling]))[: 2 * _MOST_TYPES],
                bytes_gained=first.bytes_gained + holder.bytes_per_second * first.seconds,
                objects_gained=first.objects_gained + holder.objects_gained * first.seconds / holder.seconds,
                total_bytes=first.total_bytes + holder.total_bytes,
            )
        merged[key] = holder
    return sorted(merged.values(), key=lambda holder: -holder.bytes_per_second)


def _counterparts(new: Sequence[HeapNode], old: Sequence[HeapNode]) -> list[HeapNode | None]:
    """Match by path, and by address where that fails: the path to an object can change, as can the list it is in."""
    by_address = {(n.address, n.type_name): index for index, n in enumerate(old) if not n.root}
    by_path = {(n.parent, n.root, n.label, n.type_name): index for index, n in enumerate(old)}
    by_first_entry = {
        node.parent: old[index].parent
        for node in new
        if node.members >= _CROWD
        and node.label == "[*]"
        and (index := by_address.get((node.address, node.type_name))) is not None
        and old[index].members >= _CROWD
        and new[node.parent].members == old[old[index].parent].members == 1
        and new[node.parent].type_name == old[old[index].parent].type_name
    }
    found: list[int | None] = []
    for node in new:
        parent = -1 if node.parent < 0 else found[node.parent]
        index = None if parent is None else by_path.get((parent, node.root, node.label, node.type_name))
        if index is None and node.members == 1 and not node.root:
            index = by_address.get((node.address, node.type_name))
            index = index if index is not None and old[index].members == 1 else None
        found.append(by_first_entry.get(len(found), index))
    return [None if index is None else old[index] for index in found]


class _Growth:
    """The paths of the last snapshot, and what each held in the earlier ones."""

    def __init__(self, snapshots: Sequence[Snapshot], is_trial: bool) -> None:
        self._is_trial = is_trial
        self._gaps_with_imports = {gap for gap, (a, b) in enumerate(pairwise(snapshots)) if b.modules > a.modules}
        self.nodes = snapshots[-1].nodes
        self._times = [snapshot.seconds for snapshot in snapshots]
        self._children: list[list[int]] = [[] for _ in self.nodes]
        for index, node in enumerate(self.nodes):
            if node.parent >= 0:
                self._children[node.parent].append(index)
        self._pasts: list[Sequence[HeapNode | None]] = [
            *(_counterparts(self.nodes, snapshot.nodes) for snapshot in snapshots[:-1]),
            list(self.nodes),
        ]
        self._totals = [self._sum_bytes(past) for past in self._pasts]

    def _sum_bytes(self, past: Sequence[HeapNode | None]) -> list[int]:
        """A path that did not exist yet may lead to objects that did."""
        totals = [node.total_bytes if node else 0 for node in past]
        for index in reversed(range(len(past))):
            parent = self.nodes[index].parent
            if parent >= 0 and past[parent] is None:
                totals[parent] += totals[index]
        return totals

    def _bytes(self, index: int) -> list[int]:
        return [totals[index] for totals in self._totals]

    def _series(self, index: int, field: str) -> list[int]:
        return [getattr(past[index], field, 0) for past in self._pasts]

    def grows(self, index: int) -> bool:
        totals = self._bytes(index)
        return totals[-1] - min(totals) >= _LEAST_BYTES

    def holders_under(self, index: int) -> Iterator[Holder]:
        node = self.nodes[index]
        own = self._bytes(index)
        whole_gain = own[-1] - min(own)
        if not self._multiplies(index) and node.type_name not in _SEALED:
            for child in self._children[index]:
                if self.grows(child) and not self._multiplies(child):
                    own = [total - part for total, part in zip(own, self._bytes(child), strict=True)]
                    yield from self.holders_under(child)
        first, last = _last_rise(own)
        gain = own[last] - own[first]
        is_explained_below = gain < _OWN_SHARE * whole_gain and not self._gains_items(index)
        if last - first >= min(2, len(own) - 1) and gain >= _LEAST_BYTES and not is_explained_below:
            holder = self._describe(index, first, last, gain)
            if holder.items_gained >= _FEWEST_NEW or gain >= _LEAST_BYTES_WITHOUT_ITEMS:
                yield holder

    def _multiplies(self, index: int) -> bool:
        members = self._series(index, "members")
        return members[-1] - min(members) >= _FEWEST_NEW and len(set(members) - {0}) > 1 - (len(members) == 2)

    def _gains_items(self, index: int) -> bool:
        return any(map(self._multiplies, self._children[index]))

    def _describe(self, index: int, first: int, last: int, gain: int) -> Holder:
        def gained(index: int, field: str) -> int:
            values = self._series(index, field)
            return values[last] - values[first]

        node = self.nodes[index]
        below = self._heaviest_line(index, first, last)
        crowds = [child for child in self._children[index] if self._multiplies(child)]
        items = gained(index, "items")
        if node.root or items <= 0:
            items = max(gained(member, "members") for member in (index, *crowds))
        contents = [
            f"{self.nodes[i].type_name} {self.nodes[i].detail}".strip()
            for i in [index] * (self._multiplies(index) or not below) + below + crowds
        ]
        insides = [self.nodes[i].type_name for i in self._path(index) if not self.nodes[i].label]
        contents = [name for name in insides if name not in _PLAIN_TYPES] * (contents[0] in _PLAIN_TYPES) + contents
        limit = node.limit or (self.nodes[node.parent].limit if node.parent >= 0 else None)
        limit = limit if limit and items > 0 and node.items <= limit else None
        heads = self._series(index, "oldest")[first : last + 1]
        path = self._path(index)
        is_users = self.nodes[path[0]].root in ("module", "frame")
        paces = [self._pace(index, i, i + 1) / (self._pace(index, first, last) or 1.0) for i in range(first, last)]
        return Holder(
            expression=self._express(path, [] if node.type_name in _SEALED else below),
            container=self._express(path, []),
            owner_type=next((t for i in path[::-1] if (t := self.nodes[i].type_name) not in _PLAIN_TYPES), ""),
            types=_telling(contents),
            seconds=self._times[last] - self._times[first] or 1.0,
            bytes_gained=gain,
            objects_gained=gained(index, "total_objects"),
            items_gained=items,
            total_bytes=node.total_bytes,
            still_growing=last == len(self._times) - 1 and (is_users or self._is_persistent(paces, first, items, gain)),
            snapshots=last - first + 1,
            last_pace=paces[-1],
            limit_items=limit,
            limit_bytes=node.total_bytes + (limit - node.items) * gain / items if limit else None,
            is_served=all(heads[1:]) and len(set(heads) - {0}) > 1 and heads[-1] != heads[-2],
            is_opaque=not _PLAIN_TYPES.issuperset(contents) or not all(self.nodes[step].label for step in path),
            is_users=is_users,
            is_thread_local=self.nodes[path[0]].root.endswith("frame") and self._multiplies(path[0]),
        )

    def largest(self) -> tuple[str | None, str | None]:
        roots = [index for index, node in enumerate(self.nodes) if node.root and node.total_bytes]
        if not roots:
            return None, None
        path = [max(roots, key=lambda index: self.nodes[index].total_bytes)]
        path += self._heaviest_line(path[0], 0, 1)
        last = self.nodes[path[-1]]
        return self._express(path, []), f"{last.type_name} {last.detail}".strip()

    def expression(self, index: int) -> str:
        return self._express(self._path(index), [])

    def _is_persistent(self, paces: list[float], first: int, items: int, gain: int) -> bool:
        """Rule out two things that grow a library's or the interpreter's objects between snapshots, and are no leak."""
        if items < _FEWEST_NEW:  # One that holds more in the middle of a step.
            return len(paces) > 1 and min(paces) >= _LEAST_USUAL_PACE
        # An import, also stanch's own of memray.
        calm = [pace for gap, pace in enumerate(paces, first) if gap not in self._gaps_with_imports]
        least = _LEAST_PACE_BESIDE_IMPORT if len(calm) < len(paces) and gain < _MOST_IMPORT_BYTES else _LEAST_USUAL_PACE
        return median_low(calm) >= least if calm else gain >= _MOST_IMPORT_BYTES

    def _pace(self, index: int, first: int, last: int) -> float:
        return (self._totals[last][index] - self._totals[first][index]) / (
            self._times[last] - self._times[first] or 1.0
        )

    def _heaviest_line(self, index: int, first: int, last: int) -> list[int]:
        """Follow, from a holder down, the child that gained the most."""

        def gain(index: int) -> int:
            return self._totals[last][index] - self._totals[first][index]

        line: list[int] = []
        while self._children[index]:
            child = max(self._children[index], key=gain)
            if gain(child) < _OWN_SHARE * gain(index) and (line or gain(child) <= 0):
                break
            line.append(index := child)
        return line

    def _path(self, index: int) -> list[int]:
        path = [index]
        while self.nodes[path[-1]].parent >= 0:
            path.append(self.nodes[path[-1]].parent)
        return path[::-1]

    def _express(self, path: list[int], below: list[int]) -> str:
        root, *steps = (self.nodes[index] for index in path)
        text = f"{NATIVE_CODE} → <{root.type_name}>" if root.root == "native" else root.label
        text += "".join(node.label or f" → <{node.type_name}>" for node in steps)
        for index in below[:_MOST_EXTRA_STEPS]:
            if not self.nodes[index].label:
                break
            text += self.nodes[index].label
        text = text.replace(".cell_contents", "")
        text = re.sub(r"^__main__\.(?=st(ate|ep)\b)", "", text) if self._is_trial else text
        return re.sub(r"((?:[.\[][^.\[]+){1,3}?)\1{2,}", r"\1…", text)


def _last_rise(values: list[int]) -> tuple[int, int]:
    """Return the ends of the last unbroken run of rises."""
    rises = [index for index, (before, after) in enumerate(pairwise(values)) if after > before]
    if not rises:
        return 0, 0
    first = rises[-1]
    while first > 0 and values[first] >= values[first - 1] and first > rises[0]:
        first -= 1
    return first, rises[-1] + 1


def _telling(type_names: list[str]) -> tuple[str, ...]:
    names = list(dict.fromkeys(type_names))
    rest = [name for name in names[1:] if name not in _PLAIN_TYPES] or names[1:]
    return names[0], *rest[: _MOST_TYPES - 2], *rest[_MOST_TYPES - 2 :][-1:]
