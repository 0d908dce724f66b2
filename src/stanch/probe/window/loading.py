"""Import memray so that the program cannot be hurt by it.

An import adds to `sys.modules`, which breaks any loop over that, in any thread. So it is made in a pause, at a
moment when there is no such loop, and its files are read without releasing the GIL. None of the program's files or
import hooks is run.
"""

from __future__ import annotations

import _imp
import builtins
import gc
import os
import sys
from _frozen_importlib import BuiltinImporter, FrozenImporter, module_from_spec
from _frozen_importlib_external import ExtensionFileLoader, SourceFileLoader, spec_from_file_location
from _thread import get_ident
from functools import partial

from stanch.model import paths
from stanch.probe import UnavailableError, files, tracers
from stanch.probe.heap.names import file_of_module
from stanch.probe.pause import await_moment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any

# Before 1.19 it crashes if tracking starts inside a trace function. Before 1.21 its import releases the GIL.
OLDEST = (1, 21)
# The bodies of these release the GIL, so they are run before they are put in the table. In 3.10 `platform` needs one.
_RUN_APART = ("sysconfig", "selectors") if sys.version_info < (3, 11) else ("sysconfig",)
_PAUSE_SECONDS = 1.0  # The import takes 50 ms, or 500 where the standard library has not been compiled.
_SHADOWED = "one of the program's files has the name of a module that memray imports"
_VIEWS: Any = ({}.keys(), {}.values(), {}.items())
_ITERATORS = {id(type(way(view))) for view in _VIEWS for way in (iter, reversed)}
_TABLE_REFERENCES = sys.getrefcount(sys.modules)

_modules: dict[str, Any] = {}
"""memray's own, once they have been loaded here."""
_references: list[int] = []
_has_begun = False


class _Wanted(BaseException):
    """A module is needed outside a pause. No handler of import errors may take this for its absence."""


def is_trial() -> bool:
    return "stanch.trials.runner" in sys.modules


def is_used_by_program() -> bool:
    """The program's `import memray` finds it already loaded, and leaves only one more reference."""
    if not _modules:
        return "memray" in sys.modules and not _has_begun
    return any(now > before for now, before in zip(_count_references(), _references, strict=True))


def load() -> Any:
    if is_used_by_program():
        raise UnavailableError("the program uses memray")
    if not _modules:
        _load(_Finder(*_search_path()))
    if any(sys.modules.get(name) is not _modules[name] for name in _modules):
        raise UnavailableError("the program has taken memray out of sys.modules")
    return _modules["memray"]


def _count_references() -> list[int]:
    return [sys.getrefcount(_modules["memray"]), sys.getrefcount(_modules["memray._memray"].Tracker)]


def _search_path() -> tuple[list[str], str]:
    """Return the folders on `sys.path`, and the one in which memray is installed."""
    folders = [os.path.abspath(entry) for entry in list(sys.path) if type(entry) is str]
    if any(map(os.path.isfile, folders)):
        raise UnavailableError("the program imports from an archive, whose modules memray's could replace")
    loaded = map(file_of_module, sys.stdlib_module_names)
    if any(file and not paths.is_library(file) for file in loaded):
        raise UnavailableError("one of the program's modules has the name of a standard one, which memray may use")
    for folder in folders:
        if os.path.isdir(os.path.join(folder, "memray")) and (version := _version_in(folder)):
            if version < OLDEST:
                has, needs = (".".join(map(str, numbers)) for numbers in (version, OLDEST))
                raise UnavailableError(f"the program's Python has memray {has}, and {needs} or later is needed")
            return folders, folder
    raise UnavailableError("memray is not installed for the program's Python")


def _version_in(folder: str) -> tuple[int, ...]:
    """Read it from the name of the package's metadata, since an import could not be taken back."""
    for name in os.listdir(folder):
        if name.startswith("memray-") and name.endswith((".dist-info", ".egg-info")):
            return tuple(int(part) for part in name.split("-")[1].split(".")[:3] if part.isdigit())
    return ()


def _load(finder: _Finder) -> None:
    if type(vars(builtins)["__import__"]) is not type(len) and not is_trial():
        raise UnavailableError("the program has replaced __import__")
    sys.meta_path = [finder, *sys.meta_path]  # A new list: another thread may be halfway through the old one.
    try:
        missing = [name for name in _RUN_APART if name not in sys.modules]
        apart = {name: _supply(finder, partial(finder.run_apart, name)) for name in missing}
        _import(finder, "memray", apart)
        # An interrupted import of this would leave `sysconfig` with half of its variables.
        _supply(finder, lambda: __import__(sys.modules["sysconfig"]._get_sysconfigdata_name()))
        _supply(finder, lambda: sys.modules["memray"].Tracker(os.devnull))  # The constructor imports more.
    except ImportError:
        raise UnavailableError("memray could not be imported by the program's Python") from None
    finally:
        sys.meta_path = [other for other in sys.meta_path if other is not finder]
        finder.leave_loaders_plain()
    _modules.update({name: sys.modules[name] for name in list(sys.modules) if str(name).split(".")[0] == "memray"})
    _references[:] = _count_references()


def _supply(finder: _Finder, action: Callable[[], object]) -> object:
    """Repeat an action that releases the GIL, until it has found all that it imports already loaded."""
    while True:
        try:
            return action()
        except _Wanted as wanted:
            name = wanted.args[0]
        _import(finder, name, {})


def _import(finder: _Finder, name: str, apart: dict[str, Any]) -> None:
    global _has_begun
    pause = await_moment(_PAUSE_SECONDS, _obstacle)
    writes_no_bytecode = sys.dont_write_bytecode
    try:
        if is_used_by_program():
            raise UnavailableError("the program uses memray")
        finder.is_paused = sys.dont_write_bytecode = True
        sys.modules.update({key: module for key, module in apart.items() if key not in sys.modules})
        __import__(name)
        if name == "memray":
            _has_begun = True
            tracers.note_own_memray()
    finally:
        finder.is_paused, sys.dont_write_bytecode = False, writes_no_bytecode
        pause.__exit__()


def _obstacle() -> str | None:
    """Waiting for another thread's import would release the GIL."""
    importing = {name.partition(".")[0] for name in vars(sys.modules["_frozen_importlib"])["_module_locks"]}
    if _imp.lock_held() or importing & sys.stdlib_module_names:
        return "the program was importing modules each time that memray was to be loaded"
    is_shared = sys.getrefcount(sys.modules) > _TABLE_REFERENCES
    if is_shared and not _ITERATORS.isdisjoint(map(id, map(type, gc.get_referrers(sys.modules)))):
        return "the program was looping over sys.modules each time that memray was to be loaded"
    return None


class _Finder:
    """Finds what this thread imports, as the standard finders would."""

    def __init__(self, folders: list[str], home: str) -> None:
        self._folders, self._home = folders, home
        self._thread = get_ident()
        self.is_paused = False
        self._loaders: list[SourceFileLoader] = []

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if get_ident() != self._thread:
            return None
        spec = self._find(name, path)
        if not self.is_paused:
            raise _Wanted(name)
        return spec

    def _find(self, name: str, path: Sequence[str] | None = None) -> ModuleSpec:
        spec = BuiltinImporter.find_spec(name, path) or FrozenImporter.find_spec(name, path)
        for folder in () if spec else path or self._folders:
            if spec := self._find_in(folder, name):
                if not path and not paths.is_library(folder + "/") and (name, folder) != ("memray", self._home):
                    raise UnavailableError(_SHADOWED)
                break
        if spec is None:
            raise ModuleNotFoundError(name, name=name)
        return spec

    def run_apart(self, name: str) -> object:
        spec: Any = self._find(name)
        module = module_from_spec(spec)
        exec(spec.loader.get_code(name), vars(module))
        return module

    def leave_loaders_plain(self) -> None:
        for loader in self._loaders:
            del loader.get_data, loader.path_stats

    def _find_in(self, folder: str, name: str) -> ModuleSpec | None:
        stem = f"{folder}/{name.rpartition('.')[2]}"
        for base, inside in ((stem + "/__init__", [stem]), (stem, None)):
            for suffix in (*_imp.extension_suffixes(), ".py", ".pyc"):
                if files.exists(file := base + suffix):
                    loader = self._source_loader(name, file) if ".py" in suffix else ExtensionFileLoader(name, file)
                    return spec_from_file_location(name, file, loader=loader, submodule_search_locations=inside)
        return None

    def _source_loader(self, name: str, file: str) -> SourceFileLoader:
        loader = SourceFileLoader(name, file)
        vars(loader).update(get_data=_read, path_stats=_stats)
        self._loaders.append(loader)
        return loader


def _read(path: str) -> bytes:
    if (data := files.read(path)) is None:
        raise FileNotFoundError(path)
    return data


def _stats(path: str) -> dict[str, int]:
    """Without them, the source is compiled afresh."""
    if (stats := files.size_and_time(path)) is None:
        raise OSError(path)
    return dict(zip(("size", "mtime"), stats, strict=True))
