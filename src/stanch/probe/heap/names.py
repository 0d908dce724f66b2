"""Tell the names that were written in code from those that the program made, which may quote its data.

A name counts as written if loaded code from a source file uses it, or if its owner's source file has it. The second
is needed since the code of a module's or a class's body is freed once it has run.
"""

from __future__ import annotations

import sys
from itertools import chain, compress, repeat
from operator import attrgetter, is_
from threading import main_thread
from types import CodeType, FunctionType, ModuleType

from stanch.model import sources
from stanch.probe import files, frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

_EXTENSIONS = (".so", ".pyd")
_VARIABLES = ("co_varnames", "co_cellvars", "co_freevars")
_TRUSTED = ""
"""In place of a file, for a word that needs no look at its source."""

namespace_of_module = vars(ModuleType)["__dict__"].__get__


def of_type(cls: type, things: list[Any]) -> Iterator[Any]:
    return compress(things, map(is_, map(type, things), repeat(cls)))


class Vocabulary:
    """It holds none of the program's objects but strings."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._words: dict[str, str] = {}
        """Names and string constants, each with a file whose code uses it."""
        self._declared: dict[str, str] = {}
        """The same for local variables, and for the classes that have methods."""
        self._learnt: set[int] = set()
        self._sources: dict[str, bytes | None] = {}
        self._main_codes: set[int] = set()

    def learn_loaded(self, tracked: list[object]) -> None:
        """Start afresh, with the functions among the objects and the code that is running."""
        self.forget()
        stacks = {thread: frames.chain(frame) for thread, frame in frames.of_threads().items()}
        # A program given with -c has the file name of any generated code.
        codes = [frame.f_code for frame in stacks.get(main_thread().ident or 0, [])[-1:]]
        for code in codes:
            codes += of_type(CodeType, list(code.co_consts))
        self._main_codes = set(map(id, codes))
        self._add(codes, _TRUSTED)
        self.learn([frame.f_code for stack in stacks.values() for frame in stack])
        self.learn(map(attrgetter("__code__"), of_type(FunctionType, tracked)))

    def learn(self, codes: Iterable[CodeType]) -> None:
        by_file: dict[str, list[CodeType]] = {}
        for code in codes:
            if id(code) not in self._learnt:
                self._learnt.add(id(code))
                by_file.setdefault(code.co_filename, []).append(code)
        for file, alike in by_file.items():
            if sources.is_installed(file) or sources.is_typed_in(file):
                self._add(alike, _TRUSTED)
            elif files.exists(file):
                self._add(alike, file)

    def is_word(self, text: str) -> bool:
        """Tell whether loaded code has this as a name or a constant."""
        return self._is_confirmed(text, self._words)

    def is_written(self, name: str, owners: Iterable[str] = ()) -> bool:
        """`owners` are the files where the name would have been written."""
        return self.is_word(name) or self._is_confirmed(name, self._declared) or self.is_declared_in(name, owners)

    def is_declared_in(self, name: str, owners: Iterable[str]) -> bool:
        return any(self._mentions(file, name) for file in owners)

    def code_name(self, code: CodeType, name: str | None = None) -> str:
        """Return the dotted name that the code goes by, or else its plain one."""
        file = code.co_filename
        own = getattr(code, "co_qualname", code.co_name)
        is_trusted = id(code) in self._main_codes or sources.is_installed(file) or sources.is_typed_in(file)
        for dotted in (name or own, own, code.co_name):
            parts = [part for part in dotted.split(".") if part != "<locals>"]
            if (is_trusted and dotted == own) or all(self.is_written(part, [file]) for part in parts):
                return dotted
        return sources.GENERATED

    def module_name(self, name: object) -> str:
        """A module is named after its file, or by the code that makes it."""
        if type(name) is not str:
            return sources.GENERATED
        if name in sys.builtin_module_names or name == "__main__" or self.is_word(name):
            return name
        parts = name.split(".")
        # An extension's submodules have no file of their own.
        found = (file_of_module(".".join(parts[:count])) for count in range(len(parts), 0, -1))
        file = next(filter(None, found), "")
        is_real = sources.is_installed(file) or files.exists(file)
        if file.endswith(_EXTENSIONS) or all((is_real and part in file) or self.is_word(part) for part in parts):
            return name
        return sources.GENERATED

    def _add(self, codes: list[CodeType], file: str) -> None:
        constants = list(chain.from_iterable(map(attrgetter("co_consts"), codes)))
        constants += chain.from_iterable(list(of_type(tuple, constants)))
        words = chain(of_type(str, constants), *map(attrgetter("co_names"), codes))
        self._words.update(dict.fromkeys(words, file))
        declared = list(chain.from_iterable(chain.from_iterable(map(attrgetter(*_VARIABLES), codes))))
        declared += [part for code in codes for part in getattr(code, "co_qualname", "").split(".")[:-1]]
        self._declared.update(dict.fromkeys(declared, file))

    def _is_confirmed(self, name: str, known: dict[str, str]) -> bool:
        """Generated code may give a real file's name as its own."""
        file = known.get(name)
        return file is not None and (file == _TRUSTED or self._mentions(file, name))

    def _mentions(self, file: str, name: str) -> bool:
        if file not in self._sources:
            self._sources[file] = files.read(file) if file else _typed_in()
        return sources.mentions(self._sources[file] or b"", name)


def file_of(namespace: dict[Any, Any]) -> str:
    """Return a module's file from its globals. That of a prompt or a notebook is empty."""
    file = dict.get(namespace, "__file__")
    return file if type(file) is str and not sources.is_typed_in(file) else ""


def file_of_module(name: str) -> str:
    module = sys.modules.get(name)
    return file_of(namespace_of_module(module)) if issubclass(type(module), ModuleType) else ""


def is_compiled(module: str) -> bool:
    """Generated code that is given no module's name says that it is from `builtins`."""
    is_built_in = module in sys.builtin_module_names and module not in ("builtins", "__main__")
    return is_built_in or file_of_module(module).endswith(_EXTENSIONS)


def _typed_in() -> bytes:
    """Prompts and notebooks leave their input with `linecache`, for tracebacks."""
    module = sys.modules.get("linecache")
    cache = namespace_of_module(module).get("cache") if type(module) is ModuleType else None
    entries = [entry for file, entry in dict.items(cache or {}) if type(file) is str and sources.is_typed_in(file)]
    fields = list(chain.from_iterable(of_type(tuple, entries)))
    lines = chain.from_iterable(of_type(list, fields))
    return "".join(of_type(str, list(lines))).encode(errors="replace")


vocabulary = Vocabulary()
