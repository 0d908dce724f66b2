"""What a process must be free of before memray is started in it, and the calls that must end the window first."""

from __future__ import annotations

import sys

from stanch.probe import files, frames, states, tools
from stanch.probe.window import descriptors, loading

if sys.platform != "win32":
    import resource

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import FrameType

    from stanch.probe.tools import Calls

_SUBINTERPRETERS = ("_xxsubinterpreters", "_interpreters")
_LIMITS = ("RLIMIT_AS", "RLIMIT_DATA", "RLIMIT_FSIZE")  # memray's libraries, thread and capture count against these.
_SUSPENDABLE = 0x20 | 0x80 | 0x200  # The flags of generators, coroutines and asynchronous generators.
_LOOP_RUNNERS = frozenset({"run_forever", "run_until_complete"})
_UNGUARDABLE = ("sys.setprofile", "sys.settrace", "os.closerange", "os.dup2", "os.chroot")

MODULES = frozenset({*tools.MODULES, "greenlet", *_SUBINTERPRETERS})
CALLS: Calls = {
    **dict.fromkeys(tools.STARTERS),
    **dict.fromkeys(f"{module}:create" for module in _SUBINTERPRETERS),
    "memray:Tracker": None,
    "resource:setrlimit": None,
    "resource:prlimit": None,
    "os:chroot": None,
    # memray aborts the process if its descriptors are closed, and writes to whatever has their numbers.
    "os:closerange": None,
    "os:close": lambda fd=None, *_, **__: descriptors.is_memrays(fd),
    "os:dup2": lambda fd=None, fd2=None, *_, **__: descriptors.is_memrays(fd2),
}


def lasting() -> str | None:
    return next(_lasting(), None)


def _lasting() -> Iterator[str]:
    if sys.platform == "win32":
        yield "memray does not run on Windows"
        return
    if tool := tools.in_use():
        yield f"the program uses {tool}"
    # For greenlets, memray prints a warning, and replaces the program's own trace function for good.
    if "greenlet" in sys.modules and not loading.is_trial():
        yield "the program uses greenlets, for which memray's support is experimental. `stanch check` traces them"
    if states.newest_interpreter() != states.MAIN_INTERPRETER:
        yield "the program uses subinterpreters"
    for limit in _LIMITS:
        if resource.getrlimit(getattr(resource, limit))[0] != resource.RLIM_INFINITY:
            yield f"tracing would count against the program's {limit}"
    if sys.platform == "linux" and not files.exists("/proc/self/status"):
        yield "memray needs /proc, which the program cannot see"
    for name in _UNGUARDABLE:
        if tools.is_held(name):
            yield f"the program keeps {name} under another name, so tracing could not be ended before a call of it"
    if reason := descriptors.problem():
        yield reason


def of_this_moment() -> str | None:
    """At a thread's first event, memray notes its frames, and counts on being told when each returns.

    It is not told of those that an exception is being thrown through, as when a task is cancelled. It then reads
    frames that have been freed. An event loop in native code can start such a throw with no event before it.
    """
    for innermost in frames.of_threads().values():
        if any(map(_is_thrown_through, frames.chain(innermost))):
            return "the program was cancelling a task each time that tracing was to start"
        if not _LOOP_RUNNERS.isdisjoint(innermost.f_code.co_names):
            return "the program's event loop was waiting in native code each time that tracing was to start"
    return None


def _is_thrown_through(frame: FrameType) -> bool:
    """Such a frame is on the stack although it is suspended."""
    return bool(frame.f_code.co_flags & _SUSPENDABLE) and _instruction(frame) == _SUSPENDED


def _instruction(frame: FrameType) -> int:
    return frame.f_code.co_code[frame.f_lasti]


def _suspended_instruction() -> int:
    def delegate() -> Iterator[None]:
        yield from (None,)

    generator = delegate()
    next(generator)
    return _instruction(generator.gi_frame)  # type: ignore[attr-defined]


_SUSPENDED = _suspended_instruction()
