"""From 3.12, `os.fork()` warns in a process with threads. The probe's thread must not be the reason."""

from __future__ import annotations

import _warnings
import os
import sys

from stanch.probe import states

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class _ForkMessage:
    """Stands in for a compiled pattern in a warnings filter, without importing `re`."""

    pattern = "is multi-threaded, use of fork"

    def match(self, message: str) -> bool:
        return self.pattern in message


_FILTER = ("ignore", _ForkMessage(), DeprecationWarning, None, 0)


def _filters() -> Any:
    return getattr(sys.modules.get("warnings"), "filters", _warnings.filters)


def _threads() -> int:
    try:
        return len(os.listdir("/proc/self/task"))
    except OSError:
        return len(list(states.of_threads()))


def silence(probe_threads: int) -> None:
    restore()
    if sys.version_info >= (3, 12) and probe_threads and _threads() <= 1 + probe_threads:
        _filters().insert(0, _FILTER)


def restore() -> None:
    if sys.version_info >= (3, 12) and _FILTER in _filters():
        _filters().remove(_FILTER)
