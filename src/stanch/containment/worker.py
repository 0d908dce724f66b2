"""The parent's handle on one worker's process."""

import contextlib
import os
import pickle
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import psutil

from stanch.containment import serve, transport
from stanch.containment.errors import RemoteTraceback, WorkerError
from stanch.model import interpreter

_EXIT_SECONDS = 2.0
# Not multiprocessing's spawn, which would run the user's main module again.
_BOOT = (
    "import pickle, sys; start = pickle.load(sys.stdin.buffer); sys.path[:] = start['path'];"
    "from stanch.containment.serve import main; main(start)"
)


class NotDeliveredError(Exception):
    """The worker was dead before it read the call, so it is safe to send to another."""


class Worker:
    def __init__(self, recipe: bytes, meters_device: bool) -> None:
        self.started = self.used_at = time.monotonic()
        self.is_ready = self.is_busy = self.is_retired = self.is_broken = False
        self.streams: set[Any] = set()
        """Those that are open. Only whoever has borrowed the worker changes this."""
        self.is_read_ahead = False
        self.reserved_bytes: float | None = None
        """On devices, by the frameworks in the worker, as of its last reply."""
        self.driver_count: tuple[float, float | None] | None = None
        """The driver's last figure, and `reserved_bytes` then. That is unknown during a call, until its reply."""
        self._timeout: float | None = None
        ours, theirs = socket.socketpair()
        ours.setblocking(True)
        region = transport.new_region()
        self._link = transport.Transport(ours, region)
        python, launcher = interpreter.command_and_environment()
        with theirs:
            shared = [] if sys.platform == "win32" else [d for d in (theirs.fileno(), region) if d is not None]
            self._process = subprocess.Popen(
                [python, "-c", _BOOT], env=os.environ | launcher, stdin=subprocess.PIPE, pass_fds=shared
            )
            self.pid = self._process.pid
            self._meter = psutil.Process(self.pid)
            handle: object = theirs.fileno()
            if sys.platform == "win32":
                handle = theirs.share(self.pid)
            start = {"path": sys.path, "parent": os.getpid(), "socket": handle, "region": region}
            self._start = pickle.dumps(start | {"recipe": recipe, "meters_device": meters_device})
            self._theirs = theirs.dup() if sys.platform == "win32" else None  # It must live until it is taken up.

    def load(self) -> None:
        """Wait until the model is loaded and warm. Raise what the factory raised."""
        try:
            with contextlib.closing(self._process.stdin) as stdin:  # type: ignore[type-var]
                stdin.write(self._start)  # type: ignore[union-attr]
            reply = self._link.receive()
        except (OSError, EOFError):
            raise self._death("while loading") from None
        finally:
            if self._theirs:
                self._theirs.close()
        self.open(reply)

    def exchange(self, request: transport.Packed, deadline: float | None) -> tuple[bytes | bytearray, list[bytearray]]:
        self.is_broken = True  # Until the reply has been read, whatever interrupts that.
        timeout = deadline and max(deadline - time.monotonic(), 1e-6)
        is_sent = False
        try:
            if timeout != self._timeout:
                self._timeout = timeout
                self._link.connection.settimeout(timeout)
            self._link.send(request)
            is_sent = True
            reply = self._link.receive()
        except TimeoutError:
            raise TimeoutError("the call timed out, and its worker is being replaced") from None
        except (OSError, EOFError) as error:
            # Linux resets a connection only if its other end died with data unread.
            is_unread = isinstance(error, ConnectionResetError) and sys.platform == "linux"
            if is_unread or (not is_sent and isinstance(error, ConnectionError)):
                raise NotDeliveredError from None
            raise self._death("during the call") from None
        self.is_broken = False
        return reply

    def open(self, reply: tuple[bytes | bytearray, list[bytearray]]) -> tuple[str, Any]:
        kind, value, reserved_bytes = transport.unpack(*reply)
        self.reserved_bytes = self.reserved_bytes if reserved_bytes is None else reserved_bytes
        if self.driver_count and self.driver_count[1] is None:
            self.driver_count = self.driver_count[0], self.reserved_bytes
        if kind != serve.ERROR:
            return kind, value
        packed, text = value
        try:
            error = pickle.loads(packed)
        except Exception:
            error = None
        if not isinstance(error, Exception):
            error = WorkerError(text.strip().splitlines()[-1])
        raise error from RemoteTraceback(f"in worker {self.pid}\n{text}")

    def memory_bytes(self) -> float:
        try:
            return self._meter.memory_info().rss
        except psutil.Error:
            return 0.0

    def device_bytes(self) -> float:
        reserved = self.reserved_bytes or 0.0
        whole, reserved_then = self.driver_count or (0.0, None)
        return max(reserved, whole if reserved_then is None else whole + reserved - reserved_then)

    def peak_bytes(self) -> float:
        with contextlib.suppress(OSError, IndexError):
            return 1024 * int(Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        return self.memory_bytes()

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def kill(self) -> None:
        self._process.kill()

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._link.connection.shutdown(socket.SHUT_RDWR)

    def stop(self) -> None:
        """Let it exit as a program does, but not for long."""
        self.hang_up()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if self.is_broken or not self.is_ready else _EXIT_SECONDS)
        self.kill()
        self._process.wait()
        self._link.close()

    def _death(self, when: str) -> WorkerError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        status = self._process.returncode
        how = f"was killed by signal {-status}" if status and status < 0 else f"exited with status {status}"
        return WorkerError(f"worker {self.pid} {how} {when}")
