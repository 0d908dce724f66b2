"""Pass on the signals meant for the program, once each."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import NoReturn

_GROUP_DELIVERY_SECONDS = 0.02

if sys.platform == "win32":

    class Relay:
        """The console sends Ctrl-C to each of its processes, so stanch only has to outlive it."""

        def __init__(self) -> None:
            for number in (signal.SIGINT, signal.SIGBREAK):
                signal.signal(number, lambda *_: None)

        def pass_to(self, program: "subprocess.Popen[bytes]") -> None:
            pass

        def close(self, on_signal: Callable[[], None]) -> None:
            signal.signal(signal.SIGINT, lambda *_: on_signal())

else:
    _RELAYED = (
        signal.SIGINT,
        signal.SIGTERM,
        signal.SIGHUP,
        signal.SIGQUIT,
        signal.SIGUSR1,
        signal.SIGUSR2,
        signal.SIGALRM,
        signal.SIGWINCH,
    )

    class Relay:
        """Make this before any thread is started.

        The program shares stanch's process group, so Ctrl-C or `killpg` has reached it already, while `kill` has not.
        The receiver cannot tell the two apart. So a third, idle member of the group witnesses which it was.
        """

        def __init__(self) -> None:
            self._program: subprocess.Popen[bytes] | None = None
            self._early: list[int] = []
            self._ignored = [number for number in _RELAYED if signal.getsignal(number) == signal.SIG_IGN]
            questions, self._questions = os.pipe()
            self._answers, answers = os.pipe()
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, _RELAYED)
            self._witness = os.fork()
            if not self._witness:
                _be_witness(questions, answers)
            os.close(questions)
            os.close(answers)
            for number in set(_RELAYED) - set(self._ignored):
                signal.signal(number, self._relay)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        def pass_to(self, program: "subprocess.Popen[bytes]") -> None:
            """By now the program has inherited what was ignored, as under nohup. It may yet handle that itself."""
            self._program = program
            for number in self._ignored:
                signal.signal(number, self._relay)
            for early in self._early:
                program.send_signal(early)

        def close(self, on_signal: Callable[[], None]) -> None:
            for number in _RELAYED:
                is_ignored = number in (signal.SIGWINCH, *self._ignored)
                signal.signal(number, signal.SIG_IGN if is_ignored else lambda *_: on_signal())
            os.kill(self._witness, signal.SIGKILL)
            os.waitpid(self._witness, 0)

        def _relay(self, number: int, _frame: object) -> None:
            time.sleep(_GROUP_DELIVERY_SECONDS)
            reached_group = False
            with contextlib.suppress(OSError):
                os.write(self._questions, bytes([number]))
                reached_group = os.read(self._answers, 1) == b"\1"
            if self._program is None:
                self._early.append(number)
                return
            with contextlib.suppress(ProcessLookupError):
                if not reached_group or os.getpgid(self._program.pid) != os.getpgrp():
                    os.kill(self._program.pid, number)

    def _be_witness(questions: int, answers: int) -> NoReturn:
        try:
            for number in _RELAYED:  # One that is ignored need not stay pending.
                if signal.getsignal(number) == signal.SIG_IGN:
                    signal.signal(number, lambda *_: None)
            for low, high in ((0, questions), (questions + 1, answers), (answers + 1, 1024)):
                os.closerange(low, high)
            while question := os.read(questions, 1):
                is_pending = question[0] in signal.sigpending()
                if is_pending:
                    signal.sigwait([question[0]])
                os.write(answers, bytes([is_pending]))
        finally:
            os._exit(0)


def exit_like(status: int) -> int:
    """End by the signal that ended the program, if one did. Otherwise return its status."""
    if status < 0 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would replace the program's.
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
        return 128 - status  # The first process of a container cannot kill itself.
    return status
