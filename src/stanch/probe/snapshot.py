"""Describe the heap: in a throwaway copy of the process on Linux, in place elsewhere."""

from __future__ import annotations

import ctypes
import gc
import os
import sys

from stanch.model import wire
from stanch.model.debug import describe_failure
from stanch.probe import UnavailableError, native, tools
from stanch.probe.heap.capture import capture
from stanch.probe.heap.roots import forget_locals
from stanch.probe.pause import Pause

# A bare `clone` with no flags copies the process like `fork`, but runs no fork handler, sends no SIGCHLD,
# and makes a child that the program's own `wait` never sees.
_CLONE_CALLS = {"x86_64": 56, "aarch64": 220, "riscv64": 220, "ppc64le": 120, "s390x": 120}
_CLONE = _CLONE_CALLS.get(os.uname().machine) if sys.platform == "linux" and native.POINTER_BYTES == 8 else None
_CLOSE_RANGE = 436
_WAIT_FOR_CLONES = -0x80000000
_SIGKILL, _SIGALRM, _SIG_UNBLOCK = 9, 14, 1
_CRASH_SIGNALS = (4, 6, 7, 8, 11)
_RLIMIT_CORE = 4
_NICENESS = 5  # Any further behind the program, and a busy machine gives too few snapshots to tell garbage from a leak.

_CLONE_SECONDS = 0.5
_IN_PLACE_SECONDS = 20.0
_MOST_BLOCKS_IN_PLACE = 3_000_000  # About five seconds of pause.

# In the copy nothing may release the GIL, whose waiters are gone, so it makes its system calls through these.
_CALLS = ("syscall", "open", "close", "rename", "_exit", "signal", "sigprocmask", "alarm", "nice", "setrlimit")
_libc = {name: native.system(name, ctypes.c_int) for name in _CALLS}
_write = native.system("write", ctypes.c_ssize_t, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t)
_copies: list[int] = []


def take(path: str, deadline_seconds: int) -> tuple[int | None, float]:
    """Have the heap written to `path`. Return the id of the process that is doing so, if any, and the pause."""
    if _CLONE:
        most_descriptors = os.sysconf("SC_OPEN_MAX")
        with Pause(_CLONE_SECONDS) as pause:
            if tools.memray_is_tracking():
                raise UnavailableError("memray is tracking the program, and a copy would write into its capture")
            pid = pause.end_with(_libc["syscall"], *map(ctypes.c_long, (_CLONE, 0, 0, 0, 0, 0)))
            if pid == 0:
                _be_the_copy(os.fsencode(path), deadline_seconds, most_descriptors)
        if pid > 0:
            _copies.append(pid)
            return pid, pause.seconds
    return None, _walk_in_place(path)


def reap() -> None:
    for pid in _copies[:]:
        try:
            ended = os.waitpid(pid, os.WNOHANG | _WAIT_FOR_CLONES)[0]
        except ChildProcessError:
            ended = pid
        if ended:
            _copies.remove(pid)


def end_copies() -> None:
    while _copies:
        pid = _copies.pop()
        try:
            if not os.waitpid(pid, os.WNOHANG | _WAIT_FOR_CLONES)[0]:
                os.kill(pid, _SIGKILL)
                os.waitpid(pid, _WAIT_FOR_CLONES)
        except OSError:
            continue  # It is the copy of the process that this one was forked from.


def _describe_heap(kept: list[object]) -> bytes:
    try:
        return wire.encode((capture(kept), None))
    except Exception as error:
        return wire.encode((None, describe_failure(error, "the probe")))


def _be_the_copy(path: bytes, deadline_seconds: int, most_descriptors: int) -> None:
    try:
        gc.disable()
        _let_go(deadline_seconds, most_descriptors)
        _write_file(b"/proc/self/oom_score_adj", b"1000")
        kept: list[object] = []  # Never released, so that no finalizer runs.
        _write_file(path + b".part", _describe_heap(kept))
        _libc["rename"](path + b".part", path)
    finally:
        _libc["_exit"](0)


def _let_go(deadline_seconds: int, most_descriptors: int) -> None:
    """Hold nothing of the program's, and end without a trace, also on an inherited lock or a crash."""
    if _libc["syscall"](*map(ctypes.c_long, (_CLOSE_RANGE, 0, 0x7FFFFFFF, 0))):
        for descriptor in range(most_descriptors):
            _libc["close"](descriptor)
    for number in (_SIGALRM, *_CRASH_SIGNALS):
        _libc["signal"](number, None)
    _libc["setrlimit"](_RLIMIT_CORE, (ctypes.c_ulong * 2)())
    _libc["sigprocmask"](_SIG_UNBLOCK, (ctypes.c_ulong * 16)(1 << (_SIGALRM - 1)), None)
    _libc["alarm"](deadline_seconds)
    _libc["nice"](_NICENESS)


def _write_file(path: bytes, data: bytes) -> None:
    descriptor = _libc["open"](path, os.O_WRONLY | os.O_CREAT, 0o600)
    while data and (written := _write(descriptor, data, len(data))) > 0:
        data = data[written:]


def _walk_in_place(path: str) -> float:
    if sys.getallocatedblocks() > _MOST_BLOCKS_IN_PLACE:
        raise UnavailableError("the process cannot be copied here, and its heap is too large to pause for")
    kept: list[object] = []
    with Pause(_IN_PLACE_SECONDS) as pause:
        collecting = gc.isenabled()
        gc.disable()
        try:
            data = _describe_heap(kept)
        finally:
            # The program's objects are let go while it is paused, so this is never their last reference.
            del kept[:1]
            forget_locals()
            if collecting:
                gc.enable()
    with open(path, "wb") as file:
        file.write(data)
    return pause.seconds
