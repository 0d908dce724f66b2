"""What passes between the walk of a copy's Python objects and the reader of its blocks. Bytes are arrays of int64."""

from typing import NamedTuple

from stanch.model.records import Root

MALLOC, PYMALLOC = "glibc's malloc", "Python's allocator"
CODE, MAPPED_FILES = "libraries' code", "mapped files"
NO_RIGHT = "no right to read the process's memory"


class Census(NamedTuple):
    addresses: bytes
    numbers: bytes
    """For each address. Objects that were walked together have one number."""
    types: bytes
    estimates: bytes
    """For each number, the size that the objects give themselves."""
    leaf_types: list[int]
    """Their objects point to nothing."""
    buffer_types: list[int]
    """Theirs point to blocks in which there is nothing to follow."""
    plain_types: list[int]
    """What theirs point to is not called native."""
    pooled_types: list[int]
    """Theirs keep memory in an allocator of their own."""
    field_bytes: dict[int, int]
    """By type, where its objects have one size. The rest of their block keeps what was there before."""
    users: int
    """So many of the first numbers are near the user's own variables."""


class Weights(NamedTuple):
    kept: bytes
    """For each number, the resident bytes of the object and of the blocks that it owns."""
    special: bytes
    """Rows of a number, and its native, untouched and released bytes, as a `HeapNode` has them."""
    classes: dict[int, str]
    """By a type's address, the commonest C++ classes among the blocks that its objects own."""


class Row(NamedTuple):
    """An account that no Python object owns."""

    root: Root
    label: str
    blocks: int
    bytes: int
    classes: str = ""
    released_bytes: int = 0
    is_python: bool = False
