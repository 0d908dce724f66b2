"""Make a throwaway copy of the process, which holds nothing of the program's and ends without a trace.

The copy stays as it was made, for its blocks to be read from outside, and does its work in a copy of itself.
In both, nothing may release the GIL, whose waiters are gone, so they make their system calls through `_libc`.
"""

from __future__ import annotations

import ctypes
import gc
import os
import sys
from time import time

from stanch.probe import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from stanch.probe.pause import Pause

NAME = b"stanch-snapshot"

# A bare `clone` with no flags copies the process like `fork`, but runs no fork handler, sends no SIGCHLD,
# and makes a child that the program's own `wait` never sees.
_CLONE_CALLS = {"x86_64": 56, "aarch64": 220, "riscv64": 220, "ppc64le": 120, "s390x": 120}
CLONE = _CLONE_CALLS.get(os.uname().machine) if sys.platform == "linux" and native.POINTER_BYTES == 8 else None
_CLOSE_RANGE = 436
_WAIT_FOR_CLONES = -0x80000000
_SIGKILL, _SIGALRM, _SIG_UNBLOCK = 9, 14, 1
_CRASH_SIGNALS = (4, 6, 7, 8, 11)
_RLIMIT_CORE = 4
_SET_PARENT_DEATH_SIGNAL, _SET_NAME, _SET_TRACER = 1, 15, 0x59616D61
_READ_WRITE, _SHARED_ANONYMOUS, _FIXED_UNRESERVED_ANONYMOUS = 3, 0x21, 0x4032
_ARGUMENTS_FIELD = 45  # In /proc/self/stat, counted from the one after the name.
_NICENESS = 5  # Any further behind the program, and a busy machine gives too few snapshots to tell garbage from a leak.
_LETTING_GO_SECONDS = 0.25  # The longest that the program waits for the copy to give up its files and locks.
_READ_BYTES = 1 << 16
_POLL_MICROSECONDS = 5000

_CALLS = "syscall open close rename _exit signal sigprocmask alarm nice setrlimit prctl waitpid usleep"
_libc = {name: native.system(name, ctypes.c_int) for name in f"{_CALLS} sem_init sem_post sem_timedwait".split()}
_write = native.system("write", ctypes.c_ssize_t, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t)
_read = native.system("read", ctypes.c_ssize_t, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t)
_map = native.system("mmap", ctypes.c_long, *[ctypes.c_long] * 6)
_unmap = native.system("munmap", ctypes.c_int, ctypes.c_long, ctypes.c_long)
_copies: list[int] = []


def make(pause: Pause, work: Callable[[], None], deadline_seconds: int, reader_pid: int) -> int | None:
    """End the pause, and return the id of the copy that stays as it is. `reader_pid` and its children may read it."""
    most_descriptors = os.sysconf("SC_OPEN_MAX")
    page = _map(0, 1, _READ_WRITE, _SHARED_ANONYMOUS, -1, 0)
    if page == -1:
        return None
    has_let_go = ctypes.c_void_p(page)
    _libc["sem_init"](has_let_go, 1, 0)
    pid = _clone()
    if pid == 0:
        try:
            gc.disable()
            _let_go(most_descriptors, page)
            _libc["sem_post"](has_let_go)
            _step_back(deadline_seconds, reader_pid)
            _work_in_own_copy(work)
        finally:
            leave()
    if pid > 0:
        _copies.append(pid)
        seconds, part = divmod(time() + _LETTING_GO_SECONDS, 1)
        pause.end_with(_libc["sem_timedwait"], has_let_go, (ctypes.c_long * 2)(int(seconds), int(part * 1e9)))
    _unmap(page, 1)
    return pid if pid > 0 else None


def leave() -> None:
    """End a copy, with none of its objects released."""
    _libc["_exit"](0)


def reap() -> None:
    for pid in _copies[:]:
        try:
            ended = os.waitpid(pid, os.WNOHANG | _WAIT_FOR_CLONES)[0]
        except ChildProcessError:
            ended = pid
        if ended:
            _copies.remove(pid)


def end_all() -> None:
    while _copies:
        pid = _copies.pop()
        try:
            if not os.waitpid(pid, os.WNOHANG | _WAIT_FOR_CLONES)[0]:
                os.kill(pid, _SIGKILL)
                os.waitpid(pid, _WAIT_FOR_CLONES)
        except OSError:
            continue  # It is the copy of the process that this one was forked from.


def publish(path: bytes, data: bytes) -> bool:
    """Write a file that appears whole. That fails in a chroot, or on a full disk."""
    return _write_file(path + b".part", data) and not _libc["rename"](path + b".part", path)


def await_file(path: bytes) -> bytes:
    while not (data := _read_file(path)):
        _libc["usleep"](_POLL_MICROSECONDS)
    return data


def _clone() -> int:
    return int(_libc["syscall"](*map(ctypes.c_long, (CLONE or 0, 0, 0, 0, 0, 0))))


def _let_go(most_descriptors: int, own_page: int) -> None:
    """A descriptor or a mapping of a file keeps the locks on it. Zeros take the place of all but code."""
    if _libc["syscall"](*map(ctypes.c_long, (_CLOSE_RANGE, 0, 0x7FFFFFFF, 0))):
        for descriptor in range(most_descriptors):
            _libc["close"](descriptor)
    files = [line.split(None, 5) for line in _read_file(b"/proc/self/maps").splitlines() if b" /" in line]
    code = {name for _, mode, *_, name in files if b"x" in mode}
    for span, *_, name in files:
        if name not in code:
            start, end = [int(address, 16) for address in span.split(b"-")]
            if start != own_page:
                _map(start, end - start, _READ_WRITE, _FIXED_UNRESERVED_ANONYMOUS, -1, 0)


def _step_back(deadline_seconds: int, reader_pid: int) -> None:
    """End silently, also on an inherited lock or a crash, and before the program if memory runs out."""
    for number in (_SIGALRM, *_CRASH_SIGNALS):
        _libc["signal"](number, None)
    _libc["setrlimit"](_RLIMIT_CORE, (ctypes.c_ulong * 2)())
    _libc["sigprocmask"](_SIG_UNBLOCK, (ctypes.c_ulong * 16)(1 << (_SIGALRM - 1)), None)
    _libc["alarm"](deadline_seconds)
    _libc["nice"](_NICENESS)
    _write_file(b"/proc/self/oom_score_adj", b"1000")
    _libc["prctl"](_SET_TRACER, ctypes.c_long(reader_pid), 0, 0, 0)
    _libc["prctl"](_SET_NAME, NAME, 0, 0, 0)
    fields = _read_file(b"/proc/self/stat").rpartition(b")")[2].split()[_ARGUMENTS_FIELD : _ARGUMENTS_FIELD + 2]
    start, end = map(int, fields) if len(fields) == 2 else (0, 0)
    if start and end > start:
        (ctypes.c_char * (end - start)).from_address(start).raw = NAME[: end - start - 1].ljust(end - start, b"\0")


def _work_in_own_copy(work: Callable[[], None]) -> None:
    pid = _clone()
    if pid == 0:
        _libc["prctl"](_SET_PARENT_DEATH_SIGNAL, _SIGKILL, 0, 0, 0)
        work()
    elif pid > 0:
        _libc["waitpid"](pid, None, _WAIT_FOR_CLONES)


def _write_file(path: bytes, data: bytes) -> bool:
    descriptor = _libc["open"](path, os.O_WRONLY | os.O_CREAT, 0o600)
    while data and (written := _write(descriptor, data, len(data))) > 0:
        data = data[written:]
    _libc["close"](descriptor)
    return not data


def _read_file(path: bytes) -> bytes:
    descriptor = _libc["open"](path, os.O_RDONLY)
    if descriptor < 0:
        return b""
    parts, buffer = [], (ctypes.c_char * _READ_BYTES)()
    while (count := _read(descriptor, buffer, _READ_BYTES)) > 0:
        parts.append(memoryview(buffer)[:count].tobytes())
    _libc["close"](descriptor)
    return b"".join(parts)
