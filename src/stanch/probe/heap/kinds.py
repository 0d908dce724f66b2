"""What can be learnt of a class, and of its instances, without running its code."""

from __future__ import annotations

import ctypes
import gc
import sys
from _collections import deque  # type: ignore[import-not-found]
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType, MethodDescriptorType

from stanch.model.sources import GENERATED
from stanch.probe import native
from stanch.probe.heap.names import file_of_module, is_compiled, vocabulary
from stanch.probe.heap.names import of_type as of_type

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from stanch.probe.adapters.inspector import Inspector

mro_of, namespace_of, _qualname_of, _flags_of, _basic_size_of, _item_size_of, _dict_offset_of = (
    vars(type)[name].__get__
    for name in ("__mro__", "__dict__", "__qualname__", "__flags__", "__basicsize__", "__itemsize__", "__dictoffset__")
)
_module_of = vars(type)["__module__"].__get__
_generic_dict = native.interpreter("PyObject_GenericGetDict", ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)

_slot = native.interpreter("PyType_GetSlot", ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int)

_IS_IMMUTABLE, _IS_ON_HEAP, _HAS_GC, _IS_METACLASS = 1 << 8, 1 << 9, 1 << 14, 1 << 31
_DEALLOCATOR_SLOT = 52  # `Py_tp_dealloc`
_GC_HEADER_BYTES = 2 * native.POINTER_BYTES
_TRUSTED_SIZES = frozenset({"builtins", "collections", "array", "_io", "_queue", "decimal", "_struct"})
_PLAIN_GETTERS = frozenset(
    {"__traceback__", "__context__", "__cause__", "args", "tb_next", "f_back", "cell_contents", "__self__"}
    | {"__defaults__", "__kwdefaults__", "_callbacks", "_result", "_exception", "_coro", "_fut_waiter", "_loop"}
)
_FEWEST_DATA_KEYS = 64
_CONTAINERS = (dict, list, tuple, set, frozenset, deque)

# `mov rax, [first argument + offset]` on x86-64, with a one-byte and a four-byte offset.
_LOAD_FIELD = {b"\x48\x8b\x47": 1, b"\x48\x8b\x87": 4, b"\x48\x8b\x41": 1, b"\x48\x8b\x81": 4}
_BRANCH_TARGET, _RETURN = b"\xf3\x0f\x1e\xfa", b"\xc3"
_GETTER_BYTES = 32
_GETSET_WORD, _GETTER_WORD = 5, 1


def is_class(thing: object) -> bool:
    return bool(_flags_of(type(thing)) & _IS_METACLASS)


def module_name(cls: type) -> str:
    try:
        name = _module_of(cls)
    except AttributeError:
        return ""
    return name if type(name) is str else ""


def class_name(cls: type) -> str:
    """A class whose name the program made up goes by that of its nearest base with a written one."""
    for base in mro_of(cls) or (cls,):
        if name := _written_name(base):
            return name if base is cls else f"{name} subclass"
    return GENERATED


def files_of(cls: type) -> Iterator[str]:
    """Yield the source files in which a class's name and those of its attributes may have been written."""
    for base in mro_of(cls) or ():
        if not _is_made_in_c(base):
            yield file_of_module(module_name(base))
            for method in of_type(FunctionType, list(namespace_of(base).values())):
                yield method.__code__.co_filename


def _written_name(cls: type) -> str | None:
    module = module_name(cls)
    name: str = _qualname_of(cls).rpartition("<locals>.")[2]
    if not _is_made_in_c(cls):
        is_written = all(vocabulary.is_written(part, files_of(cls)) for part in name.split("."))
        if not is_written and not is_compiled(module):
            return None
        module = "" if vocabulary.module_name(module) == GENERATED else module
    return name if module in ("builtins", "__main__", "") else f"{module}.{name}"


def _is_made_in_c(cls: type) -> bool:
    """Every class that `class` or `type()` makes is mutable, and has the same deallocator."""
    if _flags_of(cls) & (_IS_IMMUTABLE | _IS_ON_HEAP) != _IS_ON_HEAP:
        return True
    return bool(_slot(id(cls), _DEALLOCATOR_SLOT) != _slot(id(Kind), _DEALLOCATOR_SLOT))


class Kind:
    """One class."""

    def __init__(self, cls: type, inspectors: list[Inspector]) -> None:
        self.cls = cls
        self.name = class_name(cls)
        self._bases = mro_of(cls) or ()  # An extension's class has none until it is first used.
        self._base_addresses = set(map(id, self._bases))
        self.container: Any = next((base for base in _CONTAINERS if self.extends(base)), None)
        self.has_gc = bool(_flags_of(cls) & _HAS_GC)
        self.fixed_bytes = _GC_HEADER_BYTES if self.has_gc else 0
        inspector = next((inspector for inspector in inspectors if self.extends(inspector.base)), None)
        self.size: Callable[[Any], int] | None = inspector.size if inspector else self._sizer()
        """An instance's bytes beyond the fixed ones."""
        if self.size is object.__sizeof__ and not _item_size_of(cls):
            self.size, self.fixed_bytes = None, self.fixed_bytes + _basic_size_of(cls)
        self.inspector = inspector
        self.hidden = inspector.hidden if inspector else None
        self.describe = inspector.describe if inspector else None
        self.references: Callable[[Any], list[object]] | None = gc.get_referents if self.has_gc else None
        if self.container is dict:
            self.references = _dict_references
        elif hidden := self.hidden:
            self.references = lambda thing: gc.get_referents(thing) + [target for _, target in hidden(thing)]
        self._is_metaclass, self._has_dict = bool(_flags_of(cls) & _IS_METACLASS), bool(_dict_offset_of(cls))
        self._readers: list[tuple[str, Callable[[Any], int]]] | None = None

    def fields_bytes(self) -> int | None:
        """Return the size of an instance's own fields, unless that varies."""
        return None if _item_size_of(self.cls) or self.extends(str) else _basic_size_of(self.cls)

    def extends(self, base: type) -> bool:
        return id(base) in self._base_addresses

    def _sizer(self) -> Callable[[Any], int]:
        for base in self._bases:
            method = namespace_of(base).get("__sizeof__")
            if type(method) is MethodDescriptorType and module_name(base) in _TRUSTED_SIZES:
                return method
        return object.__sizeof__

    def attributes(self, thing: Any) -> dict[Any, Any] | None:
        """Return an instance's or a class's own namespace."""
        if self._is_metaclass:
            return gc.get_referents(namespace_of(thing))[0] if mro_of(thing) else None
        return _generic_dict(id(thing), None) if self._has_dict else None

    def fields(self, thing: Any) -> dict[int, str]:
        """Return the names of an instance's slots and C fields, by the address of what they refer to."""
        if self._readers is None:
            self._readers = [
                (name, reader)
                for base in self._bases
                for name, descriptor in namespace_of(base).items()
                if (reader := _field_reader(base, name, descriptor)) and _is_field_written(base, name)
            ]
        names: dict[int, str] = {}
        for name, read in self._readers:
            try:
                names.setdefault(read(thing), "." + name)
            except (AttributeError, ValueError, TypeError, RuntimeError):
                continue  # Not set.
        return names


def _is_field_written(base: type, name: object) -> bool:
    return type(name) is str and (_is_made_in_c(base) or vocabulary.is_written(name, files_of(base)))


def _dict_references(table: Any) -> list[object]:
    found = gc.get_referents(table)
    # The gc skips the keys when they are all strings. Those of a small dict are mostly names, shared with code.
    if _FEWEST_DATA_KEYS < len(found) < 2 * dict.__len__(table):
        found += dict.keys(table)
    return found


def _field_reader(base: type, name: str, descriptor: Any) -> Callable[[Any], int] | None:
    is_getset = type(descriptor) is GetSetDescriptorType
    is_plain = is_getset and name in _PLAIN_GETTERS and module_name(base) in ("builtins", "_asyncio")
    if is_plain or type(descriptor) is MemberDescriptorType:
        return lambda thing: id(descriptor.__get__(thing))
    offset = _field_offset(descriptor) if is_getset and descriptor.__objclass__ is base else None
    if offset and object.__basicsize__ <= offset <= _basic_size_of(base) - native.POINTER_BYTES:
        return lambda thing: native.pointer_at(id(thing) + offset)
    return None


def _field_offset(descriptor: object) -> int | None:
    """Return the offset of the field behind an extension's attribute, if its getter only returns one.

    Such a getter, as Cython writes for `cdef public`, looks from Python just like one that opens files or calls a
    device. So it is never called: its first instruction is read instead.
    """
    if not _IS_X86_64:
        return None
    definition = native.pointer_at(id(descriptor) + _GETSET_WORD * native.POINTER_BYTES)
    getter = native.pointer_at(definition + _GETTER_WORD * native.POINTER_BYTES)
    code = ctypes.string_at(getter, _GETTER_BYTES).removeprefix(_BRANCH_TARGET) if getter else b""
    width = _LOAD_FIELD.get(code[:3])
    return int.from_bytes(code[3 : 3 + width], "little") if width and _RETURN in code[3 + width :] else None


if sys.platform == "win32":
    _IS_X86_64 = "AMD64" in sys.version
else:
    import os

    _IS_X86_64 = os.uname().machine == "x86_64" and native.POINTER_BYTES == 8


class Kinds(dict[int, Kind]):
    """Every class seen so far, by its address."""

    def __init__(self, inspectors: list[Inspector]) -> None:
        self._inspectors = inspectors

    def of(self, thing: object) -> Kind:
        kind = self.get(id(type(thing)))
        if kind is None:
            kind = self[id(type(thing))] = Kind(type(thing), self._inspectors)
        return kind
