"""An object's weight is one integer that holds its bytes, a count of objects, and its bytes on a device.

Weights add up like their parts, so the walk keeps and sums one number per object. Plain bytes are a weight too.
"""

_BITS = 64
_MASK = (1 << _BITS) - 1

ONE_OBJECT = 1 << _BITS


def on_device(size: int) -> int:
    return size << 2 * _BITS


def host_bytes(weight: int) -> int:
    return weight & _MASK


def parts(weight: int) -> tuple[int, int, int]:
    """Return the host's bytes, the objects and the devices' bytes."""
    return host_bytes(weight), weight >> _BITS & _MASK, device_bytes(weight)


def device_bytes(weight: int) -> int:
    return weight >> 2 * _BITS
