"""Remember where threads and descriptors are started. It is switched on only once they pile up."""

from __future__ import annotations

import sys
import threading
from _thread import get_ident
from os import close, dup, fstat  # Bound now, past any wrapper.

from stanch.probe import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from stanch.probe.frames import RawFrame

    Origins = list[tuple[tuple[RawFrame, ...], int]]

_MOST_EVENTS = 500

_noticed: set[str] = set()
_events_left = _probe_thread = 0
_threads: dict[int, tuple[RawFrame, ...]] = {}
_descriptors: dict[int, tuple[RawFrame, ...]] = {}


def report(of_threads: bool, of_descriptors: bool) -> tuple[Origins, Origins]:
    """Return the origins of the threads and of the descriptors that were started since the last call and remain."""
    global _events_left, _probe_thread
    if of_threads and "threads" not in _noticed:
        _noticed.add("threads")
        _notice_threads()
    if of_descriptors and "descriptors" not in _noticed:
        _noticed.add("descriptors")
        sys.addaudithook(_notice_descriptor)
    _events_left = 0
    alive = set(map(id, list(vars(threading)["_active"].values())))
    threads = _tally([stack for thread, stack in list(_threads.items()) if thread in alive])
    descriptors = _tally([stack for number, stack in list(_descriptors.items()) if _is_open(number)])
    _threads.clear()
    _descriptors.clear()
    _events_left, _probe_thread = _MOST_EVENTS, get_ident()
    return threads, descriptors


def _notice_threads() -> None:
    """Before 3.12, starting a thread raises no audit event."""
    original = threading.Thread.start

    def start(self: threading.Thread) -> None:
        global _events_left
        if _events_left:
            _events_left -= 1
            _threads[id(self)] = frames.describe(sys._getframe().f_back)
        original(self)

    threading.Thread.start = start  # type: ignore[method-assign]


def _notice_descriptor(event: str, arguments: tuple[Any, ...]) -> None:
    global _events_left
    if not _events_left or event not in ("open", "socket.__new__") or get_ident() == _probe_thread:
        return
    _events_left -= 1
    try:
        stack = frames.describe(sys._getframe(1))
        if event == "open" and type(arguments[0]) is int:
            _descriptors.setdefault(arguments[0], stack)
        else:
            # The event comes first, and the new descriptor will get the lowest free number.
            lowest_free = dup(2)
            close(lowest_free)
            _descriptors[lowest_free] = stack
    except Exception:
        return  # An error here would abort the program's own call.


def _is_open(descriptor: int) -> bool:
    try:
        fstat(descriptor)
    except OSError:
        return False
    return True


def _tally(stacks: list[tuple[RawFrame, ...]]) -> Origins:
    return [(stack, stacks.count(stack)) for stack in set(stacks)]
