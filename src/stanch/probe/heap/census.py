"""Tell the reader of the blocks where each object is, and weigh the objects by what it finds."""

from __future__ import annotations

from _collections import deque  # type: ignore[import-not-found]
from array import array
from itertools import repeat

from stanch.probe.heap import weight

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from stanch.probe.heap.forest import Forest

_LEAVES = (bytes, int, float, complex, tuple)  # The walk has found all that a tuple points to.
_BUFFERS = (str, bytearray, list, deque, array)


def of(forest: Forest) -> tuple[object, ...]:
    """Return the fields of a `model.ledger.Census`."""
    addresses, numbers, types = array("q"), array("q", range(len(forest.objects))), array("q")
    for things in (forest.objects, *[batch.members for batch in forest.batches]):
        addresses.extend(map(id, things))
        types.extend(map(id, map(type, things)))
    for batch in forest.batches:
        number = forest.number_of(batch)
        numbers.extend(repeat(number, len(batch.members)))
        types[number] = id(batch.kind.cls)
    kinds = forest.kinds.items()
    inspected = [(address, kind.inspector) for address, kind in kinds if kind.inspector]
    buffers = [*map(id, _BUFFERS), *[address for address, inspector in inspected if inspector.has_buffer]]
    return (
        addresses.tobytes(),
        numbers.tobytes(),
        types.tobytes(),
        array("q", map(weight.host_bytes, forest.weights)).tobytes(),
        list(map(id, _LEAVES)),
        buffers,
        buffers + [address for address, kind in kinds if kind.container or kind.inspector],
        [address for address, inspector in inspected if inspector.is_pooled],
        {address: size for address, kind in kinds if (size := kind.fields_bytes())},
        min([numbers[0] for (root, _), numbers in forest.roots.items() if root == "library"], default=0),
    )


def reweigh(forest: Forest, weights: tuple[Any, ...]) -> dict[int, str]:
    """Take the fields of a `model.ledger.Weights`, and return its classes."""
    kept, special, classes = weights
    forest.weights[:] = weight.with_host_bytes(forest.weights, array("q", kept))
    rows = iter(array("q", special))
    for number, *figures in zip(rows, rows, rows, rows, strict=True):
        forest.weights[number] += weight.of_which(*figures)
    return dict(classes)
