"""The text of this file runs in the process, on a thread that was started for it, with the gc off.

It loads the probe, and lets no exception out. It must run on every CPython from 3.10, without stanch.
"""

import _thread
import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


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
        except RuntimeError as error:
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
        guard, had_stanch = _ShadowGuard(), "stanch" in sys.modules
        sys.meta_path = [guard, *sys.meta_path]  # A new list, since another thread may be going through the old one.
        try:
            _import_threading()
            namespace: dict[str, Any] = {"__name__": "stanch_boot", "__file__": boot}
            with open(boot, "rb") as file:
                exec(file.read(), namespace)
            agent = namespace["load_agent"]()
            from stanch.probe import monkeypatching

            monkeypatching.bypass()
        finally:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not guard]
            if not had_stanch:
                _point_at_own_stanch()
    return agent


class _ShadowGuard:
    """Keeps the probe's imports from running a file of the program's, such as a `resource.py`."""

    def __init__(self) -> None:
        self._thread = _thread.get_ident()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if _thread.get_ident() == self._thread and name in sys.stdlib_module_names - set(sys.builtin_module_names):
            spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name)
            library = os.path.dirname(os.__file__), os.path.join(sys.base_exec_prefix, "DLLs")
            if spec and spec.origin and not spec.origin.startswith(library) and "lib-dynload" not in spec.origin:
                raise RefusedError(f"a module of its own hides the standard library's `{name}`")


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
    spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec("stanch")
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
