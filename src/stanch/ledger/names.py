"""Tell what a block is from its first words: a Python object's type, or a C++ object's class. Only code is named."""

import ctypes
import mmap
import re
from contextlib import suppress
from functools import cache
from pathlib import PurePath

import numpy as np

from stanch.ledger.image import Image, Ints

_OBJECT_OFFSETS = (0, 2, 4)  # In words: the gc's links may come before an object, and a managed dict before those.
_MOST_REFERENCES = 1 << 32
_MOST_TRIED = 500  # Of the distinct first words, the commonest.
_LONGEST_NAME = 400
_TYPE_NAME_OFFSET, _TYPE_BASE_OFFSET = 24, 256
_STRING_HEADER_BYTES = (40, 48)
_STRING_STATE_OFFSET, _INTERNED = 32, 3
_DEEPEST_METACLASS = 4
_SIGNATURES = {"jemalloc": b"<jemalloc>: ", "mimalloc": b"mimalloc: error: ", "tcmalloc": b"TCMALLOC_RELEASE_RATE"}
_WRAPPERS = re.compile(r"std::(?:\w+::)*(?:_Sp_counted_\w+|__shared_ptr_\w+)<(?:const )?([^,]+)")


class Names:
    def __init__(self, image: Image) -> None:
        self._image = image
        self.all: list[str] = []
        self.python_types: set[int] = set()
        """Indexes into `all`."""
        self._type_at, self._class_at = cache(self._python_type), cache(self._class)
        self._is_library = np.array([m.name in image.libraries for m in image.mappings] + [False])

    def of_blocks(self, starts: Ints, sizes: Ints) -> Ints:
        """Return for each of these rising blocks an index into `all`, or -1."""
        heads = self._image.gather(starts, max(_OBJECT_OFFSETS) + 2)
        found = np.full(len(starts), -1)
        for offset in _OBJECT_OFFSETS:
            counts = heads[:, offset] & _MOST_REFERENCES - 1
            may_be = (found < 0) & (counts > 0) & (heads[:, offset] >> 32 == 0) & (sizes >= 8 * offset + 16)
            found[may_be] = self._look_up(heads[may_be, offset + 1], is_python=True)
        may_be = (found < 0) & self._is_library[self._image.mapping_index(heads[:, 0])]
        found[may_be] = self._look_up(heads[may_be, 0], is_python=False)
        return found

    def _look_up(self, addresses: Ints, is_python: bool) -> Ints:
        distinct, which, counts = np.unique(addresses, return_inverse=True, return_counts=True)
        counts[(self._image.mapping_index(distinct) < 0) | (distinct % 8 != 0)] = 0
        found = np.full(len(distinct), -1)
        for index in np.argsort(-counts)[: min(_MOST_TRIED, np.count_nonzero(counts))].tolist():
            if name := (self._type_at if is_python else self._class_at)(int(distinct[index])):
                if name not in self.all:
                    self.all.append(name)
                found[index] = self.all.index(name)
                self.python_types.update([int(found[index])] * is_python)
        return found[which]

    def _python_type(self, address: int) -> str | None:
        word, kind = self._image.word, address
        for _ in range(_DEEPEST_METACLASS):
            kind = kind and word(kind + 8)
        if not kind or word(kind + 8) != kind or self._string(word(kind + _TYPE_NAME_OFFSET)) != "type":
            return None
        # The chain of any object ends at `type`. That of a class has only kinds of `type` in it.
        if not self._extends(word(address + 8), kind):
            return None
        while address and self._is_made_from_data(word(address + _TYPE_NAME_OFFSET)):
            address = word(address + _TYPE_BASE_OFFSET)
        return self._string(word(address + _TYPE_NAME_OFFSET))

    def _extends(self, kind: int, base: int) -> bool:
        for _ in range(_DEEPEST_METACLASS):
            kind = kind if kind == base else self._image.word(kind + _TYPE_BASE_OFFSET)
        return kind == base

    def _is_made_from_data(self, name_at: int) -> bool:
        """A class statement's name is a constant, which the compiler interns. An extension's is no `str` at all."""
        length = len(self._c_string(name_at))
        for start in (name_at - header for header in _STRING_HEADER_BYTES):
            kind = self._image.word(start + 8)
            if self._image.word(start + 16) == length and self._string(self._image.word(kind + _TYPE_NAME_OFFSET)):
                return not self._image.word(start + _STRING_STATE_OFFSET) & _INTERNED
        return False

    def _class(self, table: int) -> str | None:
        """The word before a table of virtual functions points to the class's description, which stripping leaves."""
        name_at = self._image.word(self._image.word(table - 8) + 8)
        mangled = self._image.library_at(name_at) and self._c_string(name_at)
        if mangled and re.match(rb"\*?(N|St|\d|Z)", mangled) and (name := _demangle(mangled.lstrip(b"*"))):
            return name
        return f"blocks that refer to {library_name(self._image.library_at(table) or '')}"

    def _c_string(self, address: int) -> bytes:
        return self._image.text(address, _LONGEST_NAME).partition(b"\0")[0]

    def _string(self, address: int) -> str | None:
        text = self._c_string(address)
        return text.decode() if re.fullmatch(rb"[A-Za-z_][\w.]*", text) else None


def library_name(path: str) -> str:
    path = path.removesuffix(" (deleted)")
    return path.rpartition("-packages/")[2] if "-packages/" in path else PurePath(path).name


@cache
def allocator_in(path: str, root: str) -> str | None:
    """Name the allocator that a library has inside it, by a message that it would print."""
    with (
        suppress(OSError, ValueError),
        open(root + path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return next((name for name, message in _SIGNATURES.items() if content.find(message) >= 0), None)
    return None


@cache
def _demangle(mangled: bytes) -> str | None:
    """Return a class's name without its template arguments. A shared pointer's block goes by what it holds."""
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_char_p
    text = demangle(mangled, None, None, None)
    if not text:
        return None
    name: str = text.decode(errors="replace").replace("(anonymous namespace)::", "")
    name = wrapper[1] if (wrapper := _WRAPPERS.match(name)) else name
    return re.split(r"[<(*]", name)[0]
