"""Notice the tools that cannot share a process with an allocation window."""

from __future__ import annotations

import _tracemalloc
import sys
import threading

from stanch.probe import profiled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_PROFILERS = ("yappi", "pyinstrument", "scalene", "viztracer")  # They install their hooks from C.
_MODULES = frozenset({"memray", "tracemalloc", "cProfile", "profiling", *_PROFILERS})
_STARTERS = (
    ("sys", "setprofile"),
    ("sys", "addaudithook"),
    ("threading", "setprofile"),
    ("threading", "setprofile_all_threads"),
    ("tracemalloc", "start"),
    ("cProfile", "Profile.enable"),
    # memray aborts the process if its descriptors are closed.
    ("os", "closerange"),
    ("os", "close"),
)


def in_use() -> str | None:
    if _tracemalloc.is_tracing():
        return "tracemalloc"
    if _has_audit_hook():
        return "an audit hook (as stanch does itself, once descriptors pile up)"
    for name in ("memray", *_PROFILERS):
        if name in sys.modules:
            return name
    if sys.version_info >= (3, 12) and sys.monitoring.get_tool(sys.monitoring.PROFILER_ID):
        return "a profiler"
    if threading.getprofile() or profiled.functions():
        return "a profiler"
    return None


def memray_is_tracking() -> bool:
    return getattr(threading.getprofile(), "__module__", None) == "memray._memray"


def starts_unseen() -> bool:
    """Tell whether the program has its own reference to `tracemalloc.start`, which a guard cannot replace."""
    return sys.getrefcount(_tracemalloc.start) > sys.getrefcount(_tracemalloc.get_tracemalloc_memory)


def _has_audit_hook() -> bool:
    """Before 3.13, memray runs audit hooks while it goes through the threads' states. One in Python can lose the GIL
    there, and if a thread then ends, the process crashes."""
    if sys.version_info >= (3, 13):
        return False
    try:
        sys.audit(0)  # type: ignore[arg-type]  # The name is only checked if there is a hook to give it to.
    except TypeError:
        return True
    return False


class Guard:
    """Calls `give_way` just before the program imports or starts one of the tools."""

    def __init__(self, give_way: Callable[[], object], starters: tuple[tuple[str, str], ...] = _STARTERS) -> None:
        self._starters = starters
        self.descriptors: set[int] | None = None
        """Those that may be memray's."""
        self._give_way = give_way
        self._replaced: list[tuple[Any, str, Any, Any]] = []

    def install(self) -> None:
        sys.meta_path = [self, *sys.meta_path]  # A new list: another thread may be halfway through the old one.
        for module, path in self._starters:
            *owners, name = path.split(".")
            owner = sys.modules.get(module)
            for part in owners:
                owner = getattr(owner, part, None)
            if hasattr(owner, name):
                wrapper = self._wrap(getattr(owner, name))
                self._replaced.append((owner, name, vars(owner).get(name), wrapper))
                setattr(owner, name, wrapper)

    def remove(self) -> None:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        while self._replaced:
            owner, name, original, wrapper = self._replaced.pop()
            if vars(owner).get(name) is not wrapper:
                continue
            if original is None:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in _MODULES:
            self._give_way()

    def _wrap(self, starter: Callable[..., object]) -> Callable[..., object]:
        def guarded(*arguments: object, **keywords: object) -> object:
            first = arguments[0] if arguments else None
            is_memrays_hook = getattr(first, "__module__", None) == "memray._memray"  # Each new thread installs it.
            is_programs = starter.__name__ == "close" and self.descriptors is not None and first not in self.descriptors
            if not is_memrays_hook and not is_programs:
                self._give_way()
            return starter(*arguments, **keywords)

        return guarded
