"""Keep collections off the probe's thread, where they would run the program's finalizers.

Any allocation can set one off, and on 3.12 so can any bytecode. So whenever that thread runs bytecode, the gc's
thresholds are out of reach, or, for the moment that it takes to move them, the gc is off. It only goes from one
state to the other inside iterators that run wholly in C.
"""

from __future__ import annotations

import atexit
import gc
from _thread import get_ident, start_new_thread
from itertools import chain, islice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, TypeVar

    Result = TypeVar("Result")

_OUT_OF_REACH = 2**31 - 2
_NEVER = object()
_call: Any = type(gc.enable).__call__

_programs_thresholds = gc.get_threshold()
_at_work: set[int] = set()
"""The probe's threads that are not waiting. There is one for each supervisor."""

at_exit: list[Callable[[], None]] = []
"""These end the probe's threads, and so run after its other exit handlers, which may wait for those threads."""


def start_thread(work: Callable[[], None], *last: Callable[[], None]) -> None:
    """The thread runs no bytecode after the `last` functions, which should be written in C."""

    def run(is_on: bool, _: None) -> Callable[[], None]:
        _put_off(is_on)
        work()
        return _resume()

    once = islice(map(run, _calls(gc.isenabled), _calls(gc.disable)), 1)
    start_new_thread(any, (map(_call, chain(once, last)),))  # Unlike `list`, it allocates nothing before `run`.


def wait(block: Callable[[], Result]) -> Result:
    """Let the program collect as usual during a call, which should be of a function written in C."""
    steps = zip(_calls(_resume()), _calls(block), _calls(gc.isenabled), _calls(gc.disable), strict=False)
    is_on = None
    try:
        _, result, is_on, _ = next(steps)
    finally:
        _put_off(gc.isenabled() if is_on is None else is_on)
    return result  # type: ignore[no-any-return]


def note_fork() -> None:
    _at_work.clear()
    gc.set_threshold(*_thresholds())


def _calls(function: Callable[[], Any]) -> Iterator[Any]:
    return iter(function, _NEVER)


def _thresholds() -> list[int]:
    """Return the program's. It may set new ones at any time, or read ours and later put them back."""
    pairs = zip(gc.get_threshold(), _programs_thresholds, strict=True)
    return [earlier if now == _OUT_OF_REACH else now for now, earlier in pairs]


def _put_off(is_on: bool) -> None:
    global _programs_thresholds
    _at_work.add(get_ident())
    _programs_thresholds = _thresholds()  # type: ignore[assignment]
    gc.set_threshold(_OUT_OF_REACH, _OUT_OF_REACH, _OUT_OF_REACH)
    if is_on:
        gc.enable()


def _resume() -> Callable[[], None]:
    """Switch the gc off, and return the function that leaves it as the program had it."""
    switch = gc.enable if gc.isenabled() else gc.disable
    gc.disable()
    _at_work.discard(get_ident())
    if not _at_work:
        gc.set_threshold(*_thresholds())
    return switch


atexit.register(lambda: [stop() for stop in at_exit])  # The first to be registered runs last.
