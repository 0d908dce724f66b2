"""Stop one thread for a moment at a safe point, and send it through the stub. For x86-64 Linux.

This file also runs as a script, with the standard library alone: a process of its own has no GIL to wait for while the
thread is stopped, takes no Ctrl-Z, and is not the parent whose `wait` would mistake the stop for an exit.
"""

import ctypes
import errno
import itertools
import marshal
import os
import signal
import struct
import sys
import time
from typing import NamedTuple

_GET_REGISTERS, _SET_REGISTERS, _DETACH, _GET_REGISTER_SET = 12, 13, 17, 0x4204
_SEIZE, _INTERRUPT, _GET_MASK, _SET_MASK = 0x4206, 0x4207, 0x420A, 0x420B
_VECTOR_REGISTERS = 0x202
_WAIT_FOR_THREADS = 0x40000000
_INTERRUPTED = 128 << 8 | 5  # PTRACE_EVENT_STOP with SIGTRAP. With another signal, the whole process is being stopped.

_EINTR = -4
_RESTART, _RESUME = (-512, -513, -514), -516  # What an interrupted call holds in rax, for the kernel to act on.
_RESTART_CALL, _SYSCALL_BYTES = 219, 2
# Calls that the C library never blocks in while it holds a lock that `pthread_create` needs: read, poll, select, pause,
# nanosleep, accept, recvfrom, recvmsg, wait4, flock, rt_sigsuspend, clock_nanosleep, waitid, pselect6, ppoll, accept4.
_WAITS = {0, 7, 23, 34, 35, 43, 45, 47, 61, 73, 130, 230, 247, 270, 271, 288}
_WAITS_THAT_RETURN = {128, 232, 281, 441}  # rt_sigtimedwait and the epoll waits fail with EINTR after any stop.
_FUTEX, _FUTEX_COMMAND = 202, 0x7F
_FUTEX_WAIT_BITSET = 9  # Semaphores and condition variables use this. malloc's locks use plain FUTEX_WAIT.

_ALL_SIGNALS = (2**64 - 1) & ~(0b111 << 31)  # But 32 to 34: `setuid` waits until every thread has taken one of them.
_DIRECTION_FLAG = 0x400
_RED_ZONE_BYTES = 128
_VECTOR_BYTES = 16 << 10  # With AMX they take 11 kB.
_SCRATCH_BYTES = 128  # A `pthread_attr_t` and a `pthread_t`.
_CALL_STACK_BYTES = 24 << 10  # For `pthread_create`, with malloc and the dynamic linker beneath it.
_SAVED = ("r14", "r13", "r12", "r11", "r10", "r9", "r8", "rdi", "rsi", "rbp", "rbx", "rdx", "rcx")  # As the stub pops.

_RETRY_SECONDS = 0.003  # Long beside a stop, so that the search costs a busy thread a few percent.
# While the main thread is stopped, the kernel gives the process's signals to another, and Python's handlers then wait.
_OTHERS_FIRST_SECONDS = 0.2


class Plan(NamedTuple):
    pid: int
    auxiliary_vector: bytes
    """It changes when the process runs another program, for which the addresses are wrong."""
    code: bytes
    code_address: int
    block: bytes
    safe_code: list[tuple[int, int]]
    """Address ranges in which a running thread holds none of the C library's locks."""
    stacks: list[tuple[int, int]]
    """The ranges that may be threads' stacks."""
    main_stack: tuple[int, int]
    caught_signals: int
    patience_seconds: float


class _Registers(ctypes.Structure):
    _NAMES = (
        "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi call rip cs flags rsp ss fs_base gs_base d e f g"
    )
    _fields_ = tuple((name, ctypes.c_int64) for name in _NAMES.split())


def start_thread(plan: Plan) -> tuple[bool, float]:
    """Return whether a safe point was found, and the longest that a thread was stopped. Raises `OSError`."""
    start, longest_seconds = time.monotonic(), 0.0
    with open(f"/proc/{plan.pid}/mem", "r+b", buffering=0) as memory, open(f"/proc/{plan.pid}/auxv", "rb") as vector:
        if vector.read() != plan.auxiliary_vector:  # After a later `exec`, nothing can be written to `memory`.
            raise ProcessLookupError(errno.ESRCH, "")
        while (waited := time.monotonic() - start) < plan.patience_seconds:
            for thread in _candidates(plan, with_main=waited > _OTHERS_FIRST_SECONDS):
                try:
                    is_sent, seconds = _try_thread(plan, thread, memory.fileno())
                except ProcessLookupError:
                    continue
                longest_seconds = max(longest_seconds, seconds)
                if is_sent:
                    return True, longest_seconds
            time.sleep(_RETRY_SECONDS)
    return False, longest_seconds


def _candidates(plan: Plan, with_main: bool) -> list[int]:
    """Return the threads that are worth stopping, those that would notice it least first."""
    threads = [int(name) for name in os.listdir(f"/proc/{plan.pid}/task")]
    ranked = []
    for thread in threads:
        try:
            with open(f"/proc/{plan.pid}/task/{thread}/syscall") as file:
                words = file.read().split()
        except OSError:
            words = ["running"]
        if words[0] == "running":
            rank = 2
        elif _is_wait(int(words[0]), int(words[2], 16)):
            rank = int(words[0]) in _WAITS_THAT_RETURN
        else:
            continue
        if thread != plan.pid or with_main or len(threads) == 1:
            ranked.append((thread == plan.pid, rank, thread))
    return [thread for *_, thread in sorted(ranked)]


def _is_wait(call: int, second_argument: int) -> bool:
    if call == _FUTEX:
        return second_argument & _FUTEX_COMMAND == _FUTEX_WAIT_BITSET
    return call in _WAITS or call in _WAITS_THAT_RETURN


def _try_thread(plan: Plan, thread: int, memory: int) -> tuple[bool, float]:
    try:
        _ptrace(_SEIZE, thread)
    except PermissionError:
        if thread == plan.pid:
            raise
        raise ProcessLookupError from None  # It is ending. If the right is what lacks, the main thread will show that.
    start, held_signal, is_sent = time.perf_counter(), 0, False
    _ptrace(_INTERRUPT, thread)
    # The stop is left unclaimed, so that the kernel still delivers a held signal if this process is killed.
    stop = os.waitid(os.P_PID, thread, os.WSTOPPED | os.WEXITED | os.WNOWAIT | _WAIT_FOR_THREADS)
    try:
        if stop and stop.si_status == _INTERRUPTED:
            is_sent = _send(plan, thread, memory)
        elif stop and stop.si_status < signal.NSIG:
            held_signal = stop.si_status
    finally:
        _ptrace(_DETACH, thread, 0, held_signal)
    return is_sent, time.perf_counter() - start


def _send(plan: Plan, thread: int, memory: int) -> bool:
    registers, mask = _Registers(), ctypes.c_uint64()
    _ptrace(_GET_REGISTERS, thread, 0, ctypes.addressof(registers))
    _ptrace(_GET_MASK, thread, ctypes.sizeof(mask), ctypes.addressof(mask))
    if not _is_safe(plan, registers, mask.value) or not _has_room_for_vectors(thread):
        return False
    context = _context(registers, mask.value, plan.caught_signals)
    context_at = registers.rsp - _RED_ZONE_BYTES - len(context)
    block_at = (context_at - len(plan.block)) & -64
    vectors_at = block_at - _VECTOR_BYTES
    lowest = vectors_at - _CALL_STACK_BYTES
    if not _is_on_own_stack(plan, registers, lowest):
        return False
    frame = bytes(block_at - lowest) + plan.block.ljust(context_at - block_at, b"\0") + context
    if any(os.pwrite(memory, data, at) < len(data) for data, at in ((frame, lowest), (plan.code, plan.code_address))):
        return False
    registers.rbp, registers.rbx, registers.r12 = context_at, block_at, vectors_at
    registers.rsp, registers.rip = vectors_at - _SCRATCH_BYTES, plan.code_address
    registers.call = -1  # Or the kernel would step back to restart the call.
    registers.flags &= ~_DIRECTION_FLAG
    _ptrace(
        _SET_REGISTERS, thread, 0, ctypes.addressof(registers)
    )  # From here on the stub restores all, also the mask.
    mask.value |= _ALL_SIGNALS
    _ptrace(_SET_MASK, thread, ctypes.sizeof(mask), ctypes.addressof(mask))
    return True


def _is_safe(plan: Plan, registers: _Registers, mask: int) -> bool:
    if registers.call >= 0:
        was_blocked = registers.rax in (_EINTR, _RESUME, *_RESTART)
        return was_blocked and _is_wait(registers.call, registers.rsi)
    # Python's signal handler may have interrupted malloc. While it runs, its signal is blocked.
    return not mask & plan.caught_signals and any(low <= registers.rip < high for low, high in plan.safe_code)


def _is_on_own_stack(plan: Plan, registers: _Registers, lowest: int) -> bool:
    """The size of a coroutine's or a signal handler's stack is unknown. A thread's own lies just under its TLS."""
    own = [(low, registers.fs_base) for low, high in plan.stacks if low <= registers.fs_base < high]
    return any(low <= lowest and registers.rsp < high for low, high in (plan.main_stack, *own))


def _has_room_for_vectors(thread: int) -> bool:
    room = ctypes.create_string_buffer(2 * _VECTOR_BYTES)
    extent = (ctypes.c_size_t * 2)(ctypes.addressof(room), len(room))
    _ptrace(_GET_REGISTER_SET, thread, _VECTOR_REGISTERS, ctypes.addressof(extent))  # Fails on a CPU without XSAVE.
    return bool(extent[1] <= _VECTOR_BYTES)


def _context(registers: _Registers, mask: int, caught_signals: int) -> bytes:
    """Return what the stub pops at its end. An interrupted call starts again, as the kernel would have made it."""
    rax, rip, interrupting = registers.rax, registers.rip, 0
    if registers.call >= 0 and rax != _EINTR:
        rax = _RESTART_CALL if rax == _RESUME else registers.call
        rip, interrupting = rip - _SYSCALL_BYTES, caught_signals & ~mask
    saved = itertools.chain((getattr(registers, name) for name in _SAVED), (rax, registers.flags, rip))
    return struct.pack(f"<3Q{len(_SAVED) + 3}q", 0, interrupting, mask, *saved)


_call = ctypes.PyDLL(None, use_errno=True).ptrace if sys.platform == "linux" else None  # Keeps the GIL.


def _ptrace(request: int, thread: int, address: int = 0, data: int = 0) -> None:
    if _call is None or _call(*map(ctypes.c_long, (request, thread, address, data))):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(marshal.dumps((start_thread(Plan(*marshal.load(sys.stdin.buffer))), 0)))
    except OSError as error:
        sys.stdout.buffer.write(marshal.dumps((None, error.errno)))
