"""Start the supervisor's process for `stanch.watch`, and ask it things without ever waiting for good."""

import contextlib
import json
import os
import selectors
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from stanch.model import wire
from stanch.model.errors import StanchError

_READ_BYTES = 1 << 16  # A pipe's capacity.
_EXIT_SECONDS = 5.0  # It has nothing left to do but close its recording.
# With this process's import path, but with its first entry last: the program's own files could shadow a module.
_PROGRAM = (
    "import os, sys; sys.path[:] = sys.argv[1].split(os.pathsep) + sys.path[1:];"
    f"from {wire.SIDECAR_MODULE} import main; main()"
)


class Sidecar:
    def __init__(self) -> None:
        try:
            self._process: Any = subprocess.Popen(
                [_python(), "-c", _PROGRAM, os.pathsep.join(sys.path[1:] + sys.path[:1])],
                env={name: value for name, value in os.environ.items() if name != wire.ADDRESS_VARIABLE},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise StanchError(f"cannot start stanch's supervisor: {error.strerror}") from None
        self._received = b""
        self._unanswered = 0  # More than one if a KeyboardInterrupt has cut a wait short.
        self._failure: str | None = None

    def ask(self, line: str, timeout_seconds: float) -> Any:
        if self._failure:
            raise StanchError(self._failure)
        deadline = time.monotonic() + timeout_seconds
        try:
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()
            self._unanswered += 1
            while self._unanswered:
                _, mark, answer = self._read_line(deadline).partition(wire.ANSWER_MARK.encode())
                self._unanswered -= bool(mark)
        except (OSError, EOFError) as error:
            what = f"gave no answer in {timeout_seconds} s" if isinstance(error, TimeoutError) else "has ended"
            self._failure = f"stanch's supervisor {what}"
            self._process.kill()
            self.end()
            raise StanchError(self._failure) from None
        result, reason = json.loads(answer)
        if reason:
            raise StanchError(reason)
        return result

    def end(self) -> None:
        for pipe in (self._process.stdin, self._process.stdout):
            with contextlib.suppress(OSError):
                pipe.close()
        try:
            self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _read_line(self, deadline: float) -> bytes:
        while b"\n" not in self._received:
            if not _can_read(self._process.stdout.fileno(), deadline):
                raise TimeoutError
            if not (part := os.read(self._process.stdout.fileno(), _READ_BYTES)):
                raise EOFError
            self._received += part
        line, _, self._received = self._received.partition(b"\n")
        return line


def _python() -> str:
    """A server that embeds Python, such as uWSGI, gives its own binary as `sys.executable`."""
    if sys.platform == "win32" or Path(sys.executable or "").name.lower().startswith("python"):
        return sys.executable
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    for prefix in (sys.exec_prefix, sys.base_exec_prefix):
        if os.access(path := Path(prefix, "bin", name), os.X_OK):
            return str(path)
    raise StanchError(f"cannot start stanch's supervisor: there is no {name} in {Path(sys.exec_prefix, 'bin')}")


def _can_read(descriptor: int, deadline: float) -> bool:
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0]:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.01)
        return True
    with selectors.DefaultSelector() as selector:
        selector.register(descriptor, selectors.EVENT_READ)
        return bool(selector.select(deadline - time.monotonic()))
