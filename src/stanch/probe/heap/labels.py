"""Name the step from an object to each of its children, without quoting the program's data."""

from __future__ import annotations

from types import AsyncGeneratorType, CodeType, CoroutineType, FrameType, FunctionType, GeneratorType

from stanch.model.sources import GENERATED
from stanch.probe.heap.batches import Batch
from stanch.probe.heap.kinds import files_of, is_class
from stanch.probe.heap.names import file_of, of_type, vocabulary
from stanch.probe.heap.roots import locals_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from stanch.probe.heap.forest import Forest
    from stanch.probe.heap.kinds import Kind

    Groups = dict[tuple[str, int], list[int]]

ANY_ITEM = "[*]"
_ANY_ATTRIBUTE = ".__dict__" + ANY_ITEM
_MOST_NAMED_KEYS = 64  # A larger dict is a table of data, even where a key happens to match a constant.
_LONGEST_KEY = 60
_MODULE_FIELDS = ("__builtins__", "__annotations__", "__warningregistry__")  # The interpreter adds these.
_FRAME_FIELDS = {id(GeneratorType): "gi_frame", id(CoroutineType): "cr_frame", id(AsyncGeneratorType): "ag_frame"}


class Labeller:
    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        vocabulary.learn(of_type(CodeType, forest.objects))  # The gc does not list frozen functions.
        self._attributes: dict[tuple[int, str], str] = {}

    def groups(self, members: list[int], root: str) -> Groups:
        """Group the members' children by label and type. A group's batches come last in it."""
        groups: Groups = {}
        for member in members:
            if children := self._forest.children(member):
                self._add_children(member, children, root, groups)
        for label, address in [key for key in groups if key[1] == id(Batch)]:
            for number in groups.pop((label, address)):
                many: Any = self._forest.objects[number]
                groups.get((label, id(many.kind.cls)), []).append(number)
        return groups

    def _add_children(self, number: int, children: range, root: str, groups: Groups) -> None:
        """An instance's `__dict__` and a function's closure are looked through."""
        forest = self._forest
        thing = forest.objects[number]
        kind = forest.kinds.of(thing)
        if root not in ("", "native", "garbage") and type(thing) is dict:
            names, inner, default = self._variables(thing, " → " if root.endswith("frame") else "."), None, ""
        else:
            attributes = kind.attributes(thing)
            names, default = self._names(thing, kind, attributes, number), ANY_ITEM if kind.container else ""
            inner = thing.__closure__ or attributes if type(thing) is FunctionType else attributes
        waiting = list(children)
        for child in waiting:
            target = forest.objects[child]
            if target is inner:
                waiting += forest.children(child)
            else:
                groups.setdefault((names.get(id(target), default), id(type(target))), []).append(child)

    def _names(self, thing: Any, kind: Kind, attributes: dict[Any, Any] | None, number: int) -> dict[int, str]:
        names = kind.fields(thing)
        if kind.hidden:
            names.update({id(target): label for label, target in kind.hidden(thing)})
        if attributes:
            owner = thing if is_class(thing) else kind.cls
            below = self._below(number, attributes)  # Naming may read a source file, and most values are another's.
            names.update({id(v): self._attribute(owner, key) for key, v in dict.items(attributes) if id(v) in below})
        if kind.container is dict and dict.__len__(thing) <= _MOST_NAMED_KEYS:
            names.update({id(value): self._key(key) for key, value in dict.items(thing)})
        elif type(thing) is FunctionType:
            names.update(
                self._variables(dict(zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True)), " → ")
            )
        elif type(thing) is FrameType:
            names.update(self._frame_variables(thing))
        elif id(type(thing)) in _FRAME_FIELDS and (frame := getattr(thing, _FRAME_FIELDS[id(type(thing))])):
            names.update(self._frame_variables(frame))
        return names

    def _below(self, number: int, attributes: object) -> set[int]:
        """Return the addresses of an object's children, and of those of its `__dict__`."""
        forest = self._forest
        children = list(forest.children(number))
        children += [
            inner for child in children if forest.objects[child] is attributes for inner in forest.children(child)
        ]
        return {id(forest.objects[child]) for child in children}

    def _frame_variables(self, frame: FrameType) -> dict[int, str]:
        code = frame.f_code
        vocabulary.learn([code])
        return self._variables(locals_of(frame), f" → {vocabulary.code_name(code, code.co_name)}() → ")

    def _variables(self, namespace: dict[Any, Any], prefix: str) -> dict[int, str]:
        """Of several names for one object, a written one wins, and then a public one."""
        owners = [file_of(namespace)]
        unwritten = _ANY_ATTRIBUTE if prefix == "." else prefix + GENERATED
        labels = dict.fromkeys(map(id, namespace.values()), unwritten)
        for name in sorted(of_type(str, list(namespace)), key=lambda name: not name.startswith("_")):
            if name[1:].isdigit() and name[0] == "_":  # An interactive shell keeps each result under such a name too.
                labels[id(namespace[name])] = prefix + "Out[*]"
            elif name in _MODULE_FIELDS or vocabulary.is_written(name, owners):
                labels[id(namespace[name])] = prefix + name
        return labels

    def _attribute(self, owner: type, name: object) -> str:
        if type(name) is not str:
            return _ANY_ATTRIBUTE
        if (id(owner), name) not in self._attributes:
            is_written = vocabulary.is_word(name) or vocabulary.is_declared_in(name, files_of(owner))
            self._attributes[id(owner), name] = "." + name if is_written else _ANY_ATTRIBUTE
        return self._attributes[id(owner), name]

    def _key(self, key: object) -> str:
        if type(key) is str and len(key) <= _LONGEST_KEY and vocabulary.is_word(key):
            return f'["{key}"]'
        return ANY_ITEM
