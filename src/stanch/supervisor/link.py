"""The supervisor's end of the connection to a probe."""

import contextlib
import os
import socket
import struct
import sys
from functools import cache
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from stanch.model import wire
from stanch.supervisor.system import namespaces

_GREETING_SECONDS = 30
_CREDENTIALS = struct.Struct("iII")


class RefusedError(Exception):
    """The probe could not do what it was asked, for the reason given."""


class Peer(NamedTuple):
    """As the kernel vouches for it, by stanch's own ids."""

    pid: int
    user: int


class Folder(Protocol):
    """Where a probe leaves its files, if it cannot reach the supervisor's own folder."""

    def stand_in(self, pid: int, private: Path) -> Path: ...

    def own_path(self, text: str) -> str: ...


class Link:
    """Raises `EOFError` or `OSError` once the probe is gone. It speaks in stanch's own paths and process ids."""

    def __init__(self, connection: "Connection[Any, Any]", folder: Folder | None = None) -> None:
        self._connection, self._folder = connection, folder
        self._has_said_farewell = False
        if not connection.poll(_GREETING_SECONDS):
            raise EOFError
        self.forked: bool
        self._inner_pid, self.forked = wire.decode(connection.recv_bytes())
        peer = peer_of(connection)
        self.pid: int = peer.pid if peer and self._inner_pid else self._inner_pid
        if self._inner_pid not in (self.pid, namespaces.inner_pid(self.pid)):
            raise EOFError  # It is in a namespace that stanch cannot see into.
        self._request: int | None = None

    def reachable(self, private: Path) -> Path:
        """Return the path to use, in place of one in the supervisor's folder, for a file that the probe writes."""
        return self._folder.stand_in(self.pid, private) if self._folder else private

    def send(self, request: int, *arguments: object) -> None:
        if folder := self._folder:
            arguments = tuple(folder.own_path(value) if isinstance(value, str) else value for value in arguments)
        if request == wire.SNAPSHOT and self._inner_pid != self.pid:
            arguments = *arguments[:-1], 0  # The supervisor's id comes last, and it has none in that namespace.
        self._request = request
        self.send_bytes(bytes([request]) + wire.encode(arguments))

    def send_bytes(self, message: bytes) -> None:
        self._connection.send_bytes(message)

    def has_answer(self, timeout_seconds: float) -> bool:
        return self._connection.poll(timeout_seconds)

    def receive(self) -> Any:
        if not (message := self._connection.recv_bytes()):
            self._has_said_farewell = True
            raise EOFError
        result, reason = wire.decode(message)
        if reason is not None:
            raise RefusedError(reason)
        if self._request == wire.SNAPSHOT and result[0] and self._inner_pid != self.pid:
            return namespaces.outer_pid(self.pid, result[0]), *result[1:]  # The copy's id comes first.
        return result

    def has_broken(self) -> bool:
        """Tell whether the probe has hung up without the farewell that it sends when its program exits."""
        try:
            while self.has_answer(0):
                with contextlib.suppress(RefusedError):
                    self.receive()
        except (EOFError, OSError):
            return not self._has_said_farewell
        return False

    def close(self) -> None:
        self._connection.close()


def peer_of(connection: "Connection[Any, Any]") -> Peer | None:
    if sys.platform != "linux" or not _knows_peers():
        return None
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as own_end:
        return _credentials(own_end)


def can_admit_others() -> bool:
    """Only root can serve other users' probes, and only where the kernel says who is connecting."""
    return sys.platform == "linux" and os.geteuid() == 0 and _knows_peers()


@cache
def _knows_peers() -> bool:
    """gVisor fails, or gives the caller's own credentials, even for a socket that has no peer."""
    if sys.platform != "linux":
        return False
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as unconnected:
        return _credentials(unconnected).pid == 0
    return False


def _credentials(own_end: socket.socket) -> Peer:
    if sys.platform != "linux":
        raise NotImplementedError
    return Peer(*_CREDENTIALS.unpack(own_end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))[:2])


def listen(private_folder: Path) -> Listener:
    """Listen where only those who may enter the folder can connect: never on the network."""
    if sys.platform == "win32":
        return Listener(rf"\\.\pipe\stanch-{os.getpid()}-{os.urandom(8).hex()}")
    return Listener(str(private_folder / "probe"), backlog=128)


def stop_listening(listener: Listener) -> None:
    with contextlib.suppress(OSError):
        Client(listener.address).close()  # Closing alone does not wake a thread that is accepting.
    listener.close()
