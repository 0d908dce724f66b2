"""The text of this file runs in the process, on a thread that was started for it, with the gc off.

It loads the probe, and lets no exception out. It must run on every CPython from 3.10, without stanch.
"""

import _imp
import _thread
import os
import sys
import time
from _frozen_importlib import BuiltinImporter, FrozenImporter, module_from_spec
from _frozen_importlib_external import PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    import gc
    from typing import Any
else:  # A copy of its own: nothing may be added to `sys.modules` before `_Finder` is in place.
    gc = module_from_spec(BuiltinImporter.find_spec("gc"))
    BuiltinImporter.exec_module(gc)

_WAIT_SECONDS = 0.0001  # Enough to hand the GIL over.
_PATIENCE_SECONDS = 10.0  # For one import. A loop that is ever left is left well within this.


class RefusedError(Exception):
    pass


def main(was_collecting: bool, boot: str, version: str, address: str, forked: bool, failure_path: str) -> None:
    """The gc stays off until the probe can keep collections, and so the program's finalizers, off its threads."""

    owed = [gc.enable] * was_collecting

    def restore_gc() -> None:
        while owed:
            owed.pop()()

    def start() -> None:
        restore_gc()
        try:
            agent.Agent(address).start(forked=forked)
        except Exception as error:
            _report(error, failure_path)

    try:
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=restore_gc)
        agent = _load(boot, version)
        sys.modules["stanch.probe.collector"].start_thread(start)
    except BaseException as error:
        restore_gc()
        _report(error, failure_path)


def _load(boot: str, version: str) -> "Any":
    if getattr(sys.modules.get("stanch"), "__version__", version) != version:
        raise RefusedError("it has loaded another version of stanch")
    if (patcher := sys.modules.get("eventlet.patcher")) and patcher.is_monkey_patched("thread"):
        raise RefusedError("eventlet has patched its threads")
    # A fork in the middle of an import would leave the child a module that is half made, and locked.
    loading = _thread.RLock()
    with loading:
        if sys.platform != "win32" and "stanch.probe.agent" not in sys.modules:
            os.register_at_fork(before=loading.acquire, after_in_parent=loading.release, after_in_child=loading.release)
        own_finder, had_stanch = _Finder(boot), "stanch" in sys.modules
        sys.meta_path = [
            own_finder,
            *sys.meta_path,
        ]  # A new list, since another thread may be going through the old one.
        try:
            _import_threading()
            __import__("stanch")
            namespace: dict[str, Any] = {"__name__": "stanch_boot", "__file__": boot}
            with open(boot, "rb") as file:
                exec(file.read(), namespace)
            agent = namespace["load_agent"]()
            from stanch.probe import monkeypatching

            monkeypatching.bypass()
        finally:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not own_finder]
            if not had_stanch:
                _point_at_own_stanch()
    return agent


class _Finder:
    """Finds the modules that this thread imports, without the program's import hooks, and without harm to it."""

    def __init__(self, boot: str) -> None:
        self._thread = _thread.get_ident()
        self._stanch_path = [os.path.normpath(os.path.join(boot, *[os.pardir] * 4))]
        monkey = sys.modules.get("gevent.monkey")
        self._sleep = monkey.get_original("time", "sleep") if monkey else time.sleep
        # A loop may begin or end during a count, and so make it one too many or too few.
        self._idle_references = sorted(self._sleep(_WAIT_SECONDS) or _count_idle_references() for _ in range(3))[1]

    def find_spec(self, name: str, path: "Any" = None, target: object = None) -> "Any":
        if _thread.get_ident() != self._thread:
            return None
        path = self._stanch_path if name == "stanch" else path
        spec = BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name)
        if spec is None and (spec := PathFinder.find_spec(name, path)) and name in sys.stdlib_module_names:
            library, origin = (os.path.dirname(os.__file__), os.path.join(sys.base_exec_prefix, "DLLs")), spec.origin
            if not origin or not (origin.startswith(library) or "lib-dynload" in origin):
                raise RefusedError(f"a module of its own hides the standard library's `{name}`")
        if spec and type(spec.loader) is SourceFileLoader:
            self._wait_before_body(spec.loader)
        while True:
            _imp.release_lock()  # Finders are called with it, and the loop's body may import.
            try:
                self._await_no_loop()
            finally:
                _imp.acquire_lock()
            if sys.getrefcount(sys.modules) <= self._idle_references:
                return spec

    def _wait_before_body(self, loader: "Any") -> None:
        """Reading the file hands the GIL over, and the module's body may add aliases to `sys.modules`."""

        def get_code(name: str) -> object:
            del loader.get_code
            code = loader.get_code(name)
            self._await_no_loop()
            return code

        loader.get_code = get_code

    def _await_no_loop(self) -> None:
        """An addition to `sys.modules` would break a loop over that in another thread."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            self._sleep(_WAIT_SECONDS)  # Also when there is no loop: it begins a whole turn at the GIL.
            if sys.getrefcount(sys.modules) <= self._idle_references:
                return
        raise RefusedError("it keeps looping over sys.modules, and an import would break that loop")


def _count_idle_references() -> int:
    """Count the references to `sys.modules` but for iterators'. Searching the old generation would be a stall."""
    empty: Any = {}
    kinds = {id(type(way(view))) for view in (empty, empty.values(), empty.items()) for way in (iter, reversed)}
    iterators = [young for age in (0, 1) for young in gc.get_objects(age) if id(type(young)) in kinds]
    loops = sum(held is sys.modules for held in gc.get_referents(*iterators))
    return sys.getrefcount(sys.modules) - loops


def _import_threading() -> None:
    """Before 3.13, `threading` takes the first thread that imports it for the main one."""
    if "threading" in sys.modules or sys.version_info >= (3, 13):
        return
    threading: Any = __import__("threading")
    main = threading.main_thread()
    if main.ident == _thread.get_ident():
        oldest = list(sys._current_exceptions())[-1]
        main._ident, main._native_id, main._tstate_lock = oldest, os.getpid(), _thread.allocate_lock()
        main._tstate_lock.acquire()
        threading._active[oldest] = threading._active.pop(_thread.get_ident())


def _point_at_own_stanch() -> None:
    """The probe came from a folder that will be removed. The program may yet import the rest of its own stanch."""
    spec = PathFinder.find_spec("stanch")
    for name, module in list(sys.modules.items()):
        if spec and spec.origin and name.partition(".")[0] == "stanch" and hasattr(module, "__path__"):
            module.__path__ = [os.path.join(os.path.dirname(spec.origin), *name.split(".")[1:])]


def _report(error: BaseException, path: str) -> None:
    reason = f"the probe failed to load, with {type(error).__name__}"
    if isinstance(error, ModuleNotFoundError):
        reason = f"its Python lacks the module `{error.name}`"
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(f"{error if isinstance(error, RefusedError) else reason}\n")
    except OSError:
        return  # stanch has gone.
