"""Keep memray's descriptors on high numbers, which the program's own files do not get.

memray opens two for the length of a window. libunwind opens a pipe once, and in every later window reads from and
writes to those two numbers, whatever they have become. The calls here keep the GIL.
"""

from __future__ import annotations

import ctypes
import sys

from stanch.probe import UnavailableError, channel, files, native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MOST_OPENED = 8  # Twice what memray and libunwind open.
_SPARE = 64  # A program that is nearer to its limit needs every descriptor itself.
_UNWIND_WORDS = 8192  # More than libunwind's context and its cursor take on any machine.

_has_looked = False
_opened: set[int] = set()
_pipe: dict[int, bytes] = {}
"""What each end of libunwind's pipe is, by its number."""


def is_memrays(number: object) -> bool:
    return type(number) is int and (number in _opened or number in _pipe)


if sys.platform != "win32":
    import fcntl
    import os
    import resource

    _MACHINE = os.uname().machine
    _fcntl = native.system("fcntl", ctypes.c_int, ctypes.c_int, ctypes.c_int)
    _open, _close = (native.system(name, ctypes.c_int) for name in ("open", "close"))

    def problem() -> str | None:
        if any(_target(number) != target for number, target in _pipe.items()):
            return "the program has closed a pipe that memray would write to"
        if len(_free_high_numbers(_SPARE)) < _SPARE:
            return "the program has too few descriptors to spare"
        return None

    def keep_high() -> Callable[[], None]:
        """Take every low number that is free, until the function returned is called. Do so during a pause."""
        free = _free_high_numbers(_MOST_OPENED)
        taken = [_open(b"/", os.O_RDONLY | os.O_CLOEXEC)]
        while 0 <= taken[-1] < free[0]:
            taken.append(_fcntl(taken[0], fcntl.F_DUPFD_CLOEXEC, 0))
        _close(taken.pop())

        def give_back() -> None:
            for number in taken:
                _close(number)
            _opened.clear()
            _opened.update(filter(_is_open, free))
            for number in _opened:
                if _target(number).endswith(b"/status"):  # Or a child could inherit it.
                    _fcntl(number, fcntl.F_SETFD, fcntl.FD_CLOEXEC)

        return give_back

    def open_pipe() -> None:
        """Have libunwind open its pipe now. 1.8 waits for the first address that it must check, and 1.2 has none."""
        global _has_looked
        if _has_looked or sys.platform != "linux":
            return
        free = _free_high_numbers(_MOST_OPENED)
        library = ctypes.PyDLL(sys.modules["memray._memray"].__file__)
        begin, step = (getattr(library, f"_UL{_MACHINE}_{name}", None) for name in ("init_local", "step"))
        # Every register points into this, which is readable and is not code.
        context, cursor = ((ctypes.c_size_t * _UNWIND_WORDS)() for _ in range(2))
        context[:] = [ctypes.addressof(context) + ctypes.sizeof(context) // 2] * _UNWIND_WORDS
        if not begin or not step or begin(cursor, context):
            raise UnavailableError("libunwind's pipe could not be kept from the numbers of the program's files")
        step(cursor)
        _has_looked = True
        _pipe.update({number: _target(number) for number in free if _target(number).startswith(b"pipe:")})

    def _free_high_numbers(count: int) -> list[int]:
        found = []
        for number in range(channel.lowest_high_descriptor(), resource.getrlimit(resource.RLIMIT_NOFILE)[0]):
            if not _is_open(number):
                found.append(number)
                if len(found) == count:
                    break
        return found

    def _is_open(number: int) -> bool:
        return bool(_fcntl(number, fcntl.F_GETFD) >= 0)

    def _target(number: int) -> bytes:
        return files.link_target(f"/proc/self/fd/{number}")
