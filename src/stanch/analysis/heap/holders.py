"""Find the paths at which the bytes pile up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from statistics import median_low

from stanch.analysis.heap.comparison import Comparison
from stanch.analysis.heap.expressions import express, path_to
from stanch.model.records import HeapNode, Root, Snapshot

_LEAST_USUAL_PACE = 0.15
_MOST_IMPORT_BYTES = 300_000
_LEAST_PACE_BESIDE_IMPORT = 0.6
_FEWEST_NEW = 4
_OWN_SHARE = 0.3  # A path must gain this share of its parent's gain to explain it.
_LEAST_BYTES = 256
_LEAST_BYTES_WITHOUT_ITEMS = 64_000
_MOST_FULL_PER_GAIN = 3  # The first of its growth passes for warm-up.
_MOST_TYPES = 3
_LEAST_TURNOVER = 0.1  # Of what a queue gains, it must also have released this share.
_OWN_PACKAGES = ("stanch.", "memray")
_UNOWNED = ("native", "lost", "threads")
_UNNAMED = (*_UNOWNED, "type")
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
    index: int
    """Of the container's node in the last snapshot."""
    root: Root
    is_native: bool
    """Most of its gain is in blocks that are no Python objects."""
    reserved_bytes: float | None
    """Its full size, if it had that from the start and is only being filled."""
    family: tuple[object, ...]
    """The same for the holders inside one object of a library, which a user cannot tell apart."""
    kept_at: tuple[str, ...]
    companions: tuple[str, ...] = ()
    """The others of its family, whose gains it includes."""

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
    heap = Comparison(snapshots)
    roots = [index for index, node in enumerate(heap.nodes) if is_in_use(node) and _grows(heap, index)]
    holders = [holder for root in roots for holder in _holders_under(heap, root, is_trial)]
    return _merge_families(sorted(holders, key=lambda holder: -holder.bytes_per_second))


def is_in_use(node: HeapNode) -> bool:
    """Tell whether a node is a root whose memory the program may still need."""
    return node.root not in ("", "garbage", "rest", "free", "files") and not is_stanchs(node)


def is_stanchs(node: HeapNode) -> bool:
    return node.root in ("library", "globals") and node.label.startswith(_OWN_PACKAGES)


def largest(snapshot: Snapshot) -> tuple[str | None, str | None]:
    """Return the expression and the type of what holds the most in one snapshot."""
    nodes = snapshot.nodes
    roots = [index for index, node in enumerate(nodes) if is_in_use(node) and node.total_bytes]
    if not roots:
        return None, None
    root = max(roots, key=lambda index: nodes[index].total_bytes)
    line = _heaviest_line(Comparison([replace(snapshot, nodes=()), snapshot]), root, 0, 1)
    path = [nodes[index] for index in (root, *line)]
    return express(path), _name(path[-1])


def full_container(snapshot: Snapshot, gain_bytes: float, is_trial: bool) -> tuple[str, str] | None:
    """Return the expression of a container that is at its limit and about as large as the gain, and what it holds."""
    for index, node in enumerate(snapshot.nodes):
        if node.limit and node.items >= node.limit and 0.5 <= node.total_bytes / gain_bytes <= _MOST_FULL_PER_GAIN:
            return express(path_to(snapshot.nodes, index), (), is_trial), f"{node.items:,} entries, which is its limit"
    return None


def heavy(snapshot: Snapshot, least_bytes: float) -> list[tuple[str, int]]:
    """Return the expression and size of every path that holds so much."""
    sizes = enumerate(node.total_bytes + node.device_bytes for node in snapshot.nodes)
    return [(express(path_to(snapshot.nodes, index)), size) for index, size in sizes if size >= least_bytes]


def _merge_families(holders: list[Holder]) -> list[Holder]:
    """One leak is one holder. It goes by the name of its largest part."""
    merged: dict[object, Holder] = {}
    for holder in holders:
        key = holder.family, holder.still_growing, holder.limit_items
        if first := merged.get(key):
            is_telling = holder.bytes_per_second >= _OWN_SHARE / 10 * first.bytes_per_second
            # Many small objects can tell more than the bytes that hang on them.
            is_telling |= holder.root == "type" and holder.items_gained >= first.items_gained / 2
            outside, is_inside, _ = first.expression.partition(" → <")
            is_beside = is_telling and is_inside and holder.expression.startswith(outside)
            holder = replace(
                first,
                expression=outside if is_beside else first.expression,
                types=tuple(dict.fromkeys(first.types + (holder.types[:1] if is_telling else ())))[: 2 * _MOST_TYPES],
                bytes_gained=first.bytes_gained + holder.bytes_per_second * first.seconds,
                objects_gained=first.objects_gained + holder.objects_gained * first.seconds / holder.seconds,
                total_bytes=first.total_bytes + holder.total_bytes,
                is_served=first.is_served or (is_telling and holder.is_served),
                companions=first.companions + (holder.expression,) * (is_telling and holder.root not in _UNNAMED),
            )
        merged[key] = holder
    return sorted(merged.values(), key=lambda holder: -holder.bytes_per_second)


def _holders_under(heap: Comparison, index: int, is_trial: bool) -> Iterator[Holder]:
    own = heap.bytes(index)
    whole_gain = own[-1] - min(own)
    if not _multiplies(heap, index) and heap.nodes[index].type_name not in _SEALED:
        for child in heap.children[index]:
            if _grows(heap, child) and not _multiplies(heap, child):
                own = [total - part for total, part in zip(own, heap.bytes(child), strict=True)]
                yield from _holders_under(heap, child, is_trial)
    first, last = _last_rise(own)
    gain = own[last] - own[first]
    is_explained_below = gain < _OWN_SHARE * whole_gain and not _multiplying_children(heap, index)
    if last - first >= min(2, len(own) - 1) and gain >= _LEAST_BYTES and not is_explained_below:
        holder = _describe(heap, index, first, last, gain, is_trial)
        if holder.items_gained >= _FEWEST_NEW or gain >= _LEAST_BYTES_WITHOUT_ITEMS:
            yield holder


def _grows(heap: Comparison, index: int) -> bool:
    totals = heap.bytes(index)
    return totals[-1] - min(totals) >= _LEAST_BYTES


def _multiplies(heap: Comparison, index: int) -> bool:
    """Tell whether a path leads to more and more objects. Appearing once is enough only with two snapshots."""
    members = heap.series(index, "members")
    return members[-1] - min(members) >= _FEWEST_NEW and (len(members) == 2 or len(set(members) - {0}) > 1)


def _multiplying_children(heap: Comparison, index: int) -> list[int]:
    return [child for child in heap.children[index] if _multiplies(heap, child)]


def _describe(heap: Comparison, index: int, first: int, last: int, gain: int, is_trial: bool) -> Holder:
    def gained(index: int, field: str) -> int:
        values = heap.series(index, field)
        return values[last] - values[first]

    node, path = heap.nodes[index], path_to(heap.nodes, index)
    below = [heap.nodes[step] for step in _heaviest_line(heap, index, first, last)]
    crowds = _multiplying_children(heap, index)
    items = gained(index, "items")
    if node.root or items <= 0:
        items = max(gained(member, "members") for member in (index, *crowds))

    own = [node] if _multiplies(heap, index) or not below else []
    contents = [_name(part) for part in (*own, *below, *(heap.nodes[crowd] for crowd in crowds))]
    if contents[0] in _PLAIN_TYPES:  # What is inside an extension's object says more than a list in it does.
        contents[:0] = [step.type_name for step in path if not step.label and step.type_name not in _PLAIN_TYPES]

    limit = node.limit
    if not limit or items <= 0 or node.items > limit or _multiplies(heap, index):
        limit = None
    heads = heap.series(index, "oldest")[first : last + 1]
    is_users = path[0].root in ("module", "frame")
    is_native = 2 * gained(index, "native_bytes") >= gain
    if is_native:
        contents += [name for part in (node, *below) for name in part.classes.split(", ") if name]
    if path[0].root in ("globals", "threads", "allocator", "shared", "unexplained") and len(contents) > 1:
        del contents[0]  # It is the account's own name.
    is_prefilled = gained(index, "total_bytes") + gained(index, "untouched_bytes") < _OWN_SHARE * gain
    sealed = [step for step in path[1:] if "." in step.type_name and step.type_name not in _PLAIN_TYPES]
    paces = [heap.pace(index, i, i + 1) / (heap.pace(index, first, last) or 1.0) for i in range(first, last)]
    is_persistent = is_users or _is_persistent(
        paces, [gap in heap.gaps_with_imports for gap in range(first, last)], items, gain
    )
    return Holder(
        expression=express(path, () if node.type_name in _SEALED else below, is_trial),
        container=express(path, (), is_trial),
        owner_type=next((step.type_name for step in reversed(path) if step.type_name not in _PLAIN_TYPES), ""),
        types=_telling(contents),
        seconds=heap.times[last] - heap.times[first] or 1.0,
        bytes_gained=gain,
        objects_gained=gained(index, "total_objects"),
        items_gained=items,
        total_bytes=node.total_bytes,
        still_growing=last == len(heap.times) - 1 and is_persistent,
        snapshots=last - first + 1,
        last_pace=paces[-1],
        limit_items=limit,
        limit_bytes=node.total_bytes + (limit - node.items) * gain / items if limit else None,
        is_served=(all(heads[1:]) and len(set(heads) - {0}) > 1 and heads[-1] != heads[-2])
        or (
            ((not node.items and node.members == 1) or not path[1:])
            and _turns_over(heap.series(index, "released_bytes")[first : last + 1], heap.bytes(index)[first : last + 1])
        ),
        index=index,
        root=path[0].root,
        kept_at=heap.kept_at(index),
        is_native=is_native,
        reserved_bytes=node.total_bytes + node.untouched_bytes if is_prefilled and node.untouched_bytes else None,
        family=_UNOWNED
        if path[0].root in _UNOWNED
        else ("type",)
        if node.root == "type"
        else (id(sealed[0] if sealed else node),),
        is_opaque=not _PLAIN_TYPES.issuperset(contents) or not all(step.label for step in path),
        is_users=is_users,
        is_thread_local=path[0].root.endswith("frame") and _multiplies(heap, path[1].parent if path[1:] else index),
    )


def _turns_over(released: list[int], totals: list[int]) -> bool:
    """Tell a queue in native code: what it lets go keeps up with what it gains, where a step's needs would not."""
    gaps = list(zip(released[1:], (after - before for before, after in pairwise(totals)), strict=True))
    keeps_up = all(gone >= _LEAST_TURNOVER * gain > 0 for gone, gain in gaps[-2:])
    return len(gaps) > 1 and keeps_up and gaps[-1][0] >= 2 * gaps[0][0]


def _is_persistent(paces: list[float], had_imports: list[bool], items: int, gain: int) -> bool:
    """Rule out two things that grow a library's or the interpreter's objects between snapshots, and are no leak."""
    if items < _FEWEST_NEW:  # One that holds more in the middle of a step.
        return len(paces) > 1 and min(paces) >= _LEAST_USUAL_PACE
    # An import, also stanch's own of memray.
    calm = [pace for pace, had_import in zip(paces, had_imports, strict=True) if not had_import]
    least = _LEAST_PACE_BESIDE_IMPORT if any(had_imports) and gain < _MOST_IMPORT_BYTES else _LEAST_USUAL_PACE
    return median_low(calm) >= least if calm else gain >= _MOST_IMPORT_BYTES


def _heaviest_line(heap: Comparison, index: int, first: int, last: int) -> list[int]:
    """Follow, from a holder down, the child that gained the most."""
    gain = partial(heap.gain, first=first, last=last)
    line: list[int] = []
    while heap.children[index]:
        child = max(heap.children[index], key=gain)
        if gain(child) < _OWN_SHARE * gain(index) and (line or gain(child) <= 0):
            break
        line.append(index := child)
    return line


def _name(node: HeapNode) -> str:
    return f"{node.type_name} {node.detail}".strip()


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
