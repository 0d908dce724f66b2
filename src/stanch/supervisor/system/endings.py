"""Learn how a process ended, without being its parent."""

import contextlib
import os
import select
import signal
import struct
import sys
import threading

from stanch.supervisor.system import namespaces, outside

_GET_INFO, _INFO_BYTES, _EXIT_FLAG = 0xC040FF0B, 64, 8  # PIDFD_GET_INFO, which gives the status from Linux 6.15.
_EXIT_CODE_FIELD = 49  # Counted from the one after the name.
_POLL_MILLISECONDS = 500  # How soon the wait is given up after the watch has ended.
_ASKED_TO_END = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGPIPE")


def await_status(pid: int, given_up: threading.Event) -> int | None:
    """Return the exit status, negative for a signal, or `None` if it cannot be had by the time of `given_up`."""
    if sys.platform != "linux":
        given_up.wait()
        return None
    try:
        descriptor = os.pidfd_open(pid)
    except (AttributeError, OSError):
        given_up.wait()
        return _of_zombie(pid)
    try:
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        while not poll.poll(_POLL_MILLISECONDS):
            if given_up.is_set() and not poll.poll(0):
                return None
        status = _of_zombie(pid)
        return _of_reaped(descriptor) if status is None else status
    finally:
        os.close(descriptor)


def describe(status: int) -> str | None:
    """Return how a process died, or `None` if it finished or was asked to."""
    if status >= 0:
        return f"it exited with status {status}" if status else None
    name = next((number.name for number in signal.Signals if number == -status), f"signal {-status}")
    return None if name in _ASKED_TO_END else f"it was killed by {name}"


def _of_zombie(pid: int) -> int | None:
    with contextlib.suppress(OSError, ValueError, IndexError):
        fields = outside.stat_fields(pid)
        status = int(fields[_EXIT_CODE_FIELD])
        # Zero is also what a reader without the right is shown.
        if fields[0] == b"Z" and (status or namespaces.user(os.getpid()) in (0, namespaces.user(pid))):
            return os.waitstatus_to_exitcode(status)
    return None


def _of_reaped(descriptor: int) -> int | None:
    if sys.platform != "linux":
        return None
    import fcntl

    with contextlib.suppress(OSError):
        info = fcntl.ioctl(descriptor, _GET_INFO, struct.pack("Q", _EXIT_FLAG).ljust(_INFO_BYTES, b"\0"))
        if struct.unpack_from("Q", info)[0] & _EXIT_FLAG:
            return os.waitstatus_to_exitcode(struct.unpack_from("i", info, _INFO_BYTES - 4)[0])
    return None
