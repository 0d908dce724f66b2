"""Notice the tools that cannot share a process with an allocation window, and give way to them."""

from __future__ import annotations

import _tracemalloc
import os
import sys
import threading
from itertools import compress, repeat
from operator import is_
from types import ModuleType

from stanch.probe import profiled
from stanch.probe.heap.names import namespace_of_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Calls = dict[str, Callable[..., bool] | None]
    """By `module:name`. A call with a test is only given way to if its arguments pass that."""

_PROFILERS = ("yappi", "pyinstrument", "scalene", "viztracer")  # They install their hooks from C.
_OWN_PACKAGES = ("stanch.probe", "stanch.probe.window")
MODULES = ("tracemalloc", "cProfile", "profiling", *_PROFILERS)
STARTERS = (
    "sys:setprofile",
    "sys:settrace",
    "sys:addaudithook",
    "threading:settrace",
    "threading:settrace_all_threads",
    "threading:getprofile",
    "threading:setprofile",
    "threading:setprofile_all_threads",
    "tracemalloc:start",
    "cProfile:Profile.enable",
)
# Each function with one of its module that nobody keeps, whose references are those that the module itself makes.
_YARDSTICKS = {
    "tracemalloc.start": (_tracemalloc, "get_tracemalloc_memory", 0),
    **dict.fromkeys(("sys.setprofile", "sys.settrace"), (sys, "call_tracing", 1)),  # `profiled` keeps one.
    **dict.fromkeys(("os.closerange", "os.dup2", "os.chroot"), (os, "ctermid", 0)),
}


def in_use() -> str | None:
    if _tracemalloc.is_tracing():
        return "tracemalloc"
    if memray_is_tracking():
        return "memray"
    if _has_audit_hook():
        return "an audit hook (as stanch does itself, once descriptors pile up)"
    for name in _PROFILERS:
        if name in sys.modules:
            return name
    if sys.version_info >= (3, 12) and sys.monitoring.get_tool(sys.monitoring.PROFILER_ID):
        return "a profiler"
    if _profile_of_new_threads() or profiled.functions():
        return "a profiler"
    # If one raises an exception, memray is not told of a frame's end, and goes on to read that frame.
    if threading.gettrace() or profiled.has_python_tracer():
        return "a debugger or a trace function"
    return None


def memray_is_tracking() -> bool:
    return getattr(_profile_of_new_threads(), "__module__", None) == "memray._memray"


def is_held(name: str) -> bool:
    """Tell whether the program has a reference to a function that a guard cannot find, and so cannot replace."""
    module, yardstick, own = _YARDSTICKS[name]
    namespaces = _namespaces()
    unfound = [
        sys.getrefcount(vars(module).get(key)) - len(_holders(namespaces, key, vars(module).get(key)))
        for key in (name.partition(".")[2], yardstick)
    ]
    return unfound[0] > unfound[1] + own


def _namespaces() -> list[dict[str, Any]]:
    """Return the globals of each module but the probe's, which keep the real functions."""
    modules = {id(module): module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)}
    return [
        names for names in map(namespace_of_module, modules.values()) if names.get("__package__") not in _OWN_PACKAGES
    ]


def _holders(namespaces: list[dict[str, Any]], name: str, thing: object) -> list[dict[str, Any]]:
    """A function's own module, and each that has imported it by name."""
    return list(compress(namespaces, map(is_, map(dict.get, namespaces, repeat(name)), repeat(thing))))


_profile_of_new_threads = threading.getprofile  # Bound now, past the guard.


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
    """Calls `give_way` just before the program makes one of the calls, or imports one of the modules."""

    def __init__(self, give_way: Callable[[], object], calls: Calls, modules: frozenset[str] = frozenset()) -> None:
        self._give_way, self._calls, self._modules = give_way, calls, modules
        self._stand_ins: list[tuple[Any, str, _StandIn]] = []

    def install(self) -> None:
        sys.meta_path = [self, *sys.meta_path]  # A new list: another thread may be halfway through the old one.
        namespaces = _namespaces()
        for call, test in self._calls.items():
            module, _, path = call.partition(":")
            class_name, _, name = path.rpartition(".")
            owner = sys.modules.get(module)
            owner = getattr(owner, class_name, None) if class_name else owner
            if (original := getattr(owner, name, None)) is None:
                continue
            stand_in = (_Method if class_name else _StandIn)(original, self._give_way, test)
            self._stand_ins.append((owner, name, stand_in))
            if class_name:
                stand_in.is_inherited = name not in vars(owner)
                setattr(owner, name, stand_in)
            for names in _holders(namespaces, name, original):
                names[name] = stand_in

    def remove(self) -> None:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        namespaces = _namespaces()
        while self._stand_ins:
            owner, name, stand_in = self._stand_ins.pop()
            for names in _holders(namespaces, name, stand_in):
                names[name] = stand_in.__wrapped__
            if vars(owner).get(name) is not stand_in:
                continue
            if stand_in.is_inherited:
                delattr(owner, name)
            else:
                setattr(owner, name, stand_in.__wrapped__)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._modules:
            self._give_way()


class _StandIn:
    """It gives way while the call is being looked up, so a profiler that the call starts sees no frame of ours."""

    is_inherited = False

    def __init__(self, original: Any, give_way: Callable[[], object], test: Callable[..., bool] | None) -> None:
        self.__wrapped__, self._give_way, self._test = original, give_way, test
        self.__module__, self.__doc__ = getattr(original, "__module__", ""), original.__doc__

    @property
    def __call__(self) -> Any:
        if self._test:
            return self._call_tested
        caller = sys._getframe().f_back
        if not caller or caller.f_code.co_name != "_bootstrap_inner":  # There a new thread installs memray's hook.
            self._give_way()
        return self.__wrapped__

    def _call_tested(self, *arguments: object, **keywords: object) -> object:
        if self._test and self._test(*arguments, **keywords):
            self._give_way()
        return self.__wrapped__(*arguments, **keywords)

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


class _Method(_StandIn):
    def __get__(self, instance: object, owner: type) -> object:
        self._give_way()
        return self.__wrapped__.__get__(instance, owner)
