"""An object's weight is one integer that holds its bytes, a count of objects, its bytes on a device, and three more
figures from the ledger.

Weights add up like their parts, so the walk keeps and sums one number per object. Plain bytes are a weight too.
"""

from __future__ import annotations

from itertools import repeat
from operator import and_, or_

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_BITS = 64
_MASK = (1 << _BITS) - 1

ONE_OBJECT = 1 << _BITS


def on_device(size: int) -> int:
    return size << 2 * _BITS


def host_bytes(weight: int) -> int:
    return weight & _MASK


def of_which(native_bytes: int, untouched_bytes: int, released_bytes: int) -> int:
    return native_bytes << 3 * _BITS | untouched_bytes << 4 * _BITS | released_bytes << 5 * _BITS


def with_host_bytes(weights: list[int], sizes: Iterable[int]) -> list[int]:
    return list(map(or_, map(and_, weights, repeat(~_MASK)), sizes))


def parts(weight: int) -> list[int]:
    """Return the host's bytes, the objects, the devices' bytes, and the native, untouched and released bytes."""
    return [weight >> place * _BITS & _MASK for place in range(6)]


def device_bytes(weight: int) -> int:
    return weight >> 2 * _BITS & _MASK
