"""The supervisor's end of the connection to a probe."""

import contextlib
import os
import socket
import sys
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import Any

from stanch.model import wire

_GREETING_SECONDS = 30


class RefusedError(Exception):
    """The probe could not do what it was asked, for the reason given."""


class Link:
    """Raises `EOFError` or `OSError` once the probe is gone."""

    def __init__(self, connection: "Connection[Any, Any]") -> None:
        self._connection = connection
        self._has_said_farewell = False
        if not connection.poll(_GREETING_SECONDS):
            raise EOFError
        self.pid: int
        self.forked: bool
        self.pid, self.forked = wire.decode(connection.recv_bytes())
        if self.pid and self.pid != _peer_pid(connection, self.pid):
            connection.close()
            raise EOFError  # It is in another namespace, where its ids name other processes than they do here.

    def send(self, request: int, *arguments: object) -> None:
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


def _peer_pid(connection: "Connection[Any, Any]", claimed: int) -> int:
    if sys.platform != "linux":
        return claimed
    with socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as peer:
        return int.from_bytes(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[:4], sys.byteorder)


def listen(private_folder: Path) -> Listener:
    """Listen where only this user can connect: never on the network."""
    if sys.platform == "win32":
        return Listener(rf"\\.\pipe\stanch-{os.getpid()}-{os.urandom(8).hex()}")
    return Listener(str(private_folder / "probe"), backlog=128)


def stop_listening(listener: Listener) -> None:
    with contextlib.suppress(OSError):
        Client(listener.address).close()  # Closing alone does not wake a thread that is accepting.
    listener.close()
