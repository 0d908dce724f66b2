"""Say so if a process dies while stanch is at work inside it, since that work may be the cause."""

import time

import psutil

from stanch.supervisor.evidence.subject import Subject

_DYING_SECONDS = 0.3  # A process's sockets close a moment before it is gone.
_POLL_SECONDS = 0.01


def note_if_dead(subject: Subject, activity: str) -> None:
    """Call this when a probe has hung up with no farewell, as it also does at an `exec`."""
    deadline = time.monotonic() + _DYING_SECONDS
    while _is_alive(subject.pid):
        if time.monotonic() > deadline:
            return
        time.sleep(_POLL_SECONDS)
    subject.note_unseen(
        f"The process ended abruptly during {activity}. If it crashed or ran out of memory, stanch may be the cause."
    )


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except (psutil.Error, OSError):
        return True
