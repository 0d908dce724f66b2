"""Reach the supervisor that already watches a process, and get its evidence."""

import contextlib
import json
import os
import stat
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Client
from pathlib import Path
from typing import Any

from stanch.model import wire
from stanch.model.debug import describe_failure
from stanch.model.diagnosis import Diagnosis
from stanch.model.errors import StanchError
from stanch.model.records import Recording
from stanch.recording.decode import decode
from stanch.recording.writer import Writer
from stanch.supervisor.link import Link
from stanch.supervisor.system import namespaces

VISITOR = 0
"""What a visitor gives in place of a process id."""


class Remote:
    """Raises `OSError` or `EOFError` once the supervisor is gone, and `StanchError` if it fails or is silent."""

    def __init__(self, address: str) -> None:
        self._connection = Client(address)
        self._connection.send_bytes(wire.encode((VISITOR, False)))

    @classmethod
    def to(cls, pids: list[int]) -> "Remote | None":
        """Visit the supervisor of the first of these processes that has one, whatever its user or its container."""
        for pid in pids:
            root = namespaces.root(pid)
            for user in dict.fromkeys([namespaces.user(pid), namespaces.user(os.getpid())]):
                with contextlib.suppress(OSError):
                    return cls(root + _address_file(namespaces.inner_pid(pid), user, root).read_text())
        return None

    def look_now(self, trace: bool) -> None:
        self._ask("trace" if trace else "look")

    def diagnosis(self) -> Diagnosis:
        return decode(Diagnosis, self._ask("diagnosis"))

    def recording(self) -> Recording:
        return decode(Recording, self._ask("recording"))

    def __enter__(self) -> "Remote":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def _ask(self, request: str) -> Any:
        self._connection.send_bytes(wire.encode((request, None)))
        if not self._connection.poll(wire.ANSWER_SECONDS):
            self._connection.close()  # A late answer would pass for the next one.
            raise StanchError(f"stanch's supervisor gave no answer in {wire.ANSWER_SECONDS} s")
        result, reason = json.loads(self._connection.recv_bytes())
        if reason:
            raise StanchError(reason)
        return result


def host(visitor: Link, writer: Writer, look_now: Callable[[bool], None]) -> None:
    def answer(request: str) -> object:
        from stanch.analysis.verdict import diagnose

        if request in ("look", "trace"):
            look_now(request == "trace")
            return None
        return diagnose(writer.recording()) if request == "diagnosis" else writer.recording()

    with contextlib.suppress(OSError, EOFError), contextlib.closing(visitor):
        while True:
            request = visitor.receive()
            try:
                message = json.dumps([answer(request), None], default=vars)
            except Exception as error:
                message = json.dumps([None, describe_failure(error, "stanch's supervisor")])
            visitor.send_bytes(message.encode())


def publish_address(pid: int, address: str) -> None:
    with contextlib.suppress(OSError):
        user = namespaces.user(os.getpid())
        _address_folder(user, "").mkdir(mode=0o700, exist_ok=True)
        _address_file(pid, user).write_text(address)


def withdraw_address(pid: int, address: str) -> None:
    with contextlib.suppress(OSError):
        if (file := _address_file(pid, namespaces.user(os.getpid()))).read_text() == address:
            file.unlink()


def _address_file(pid: int, user: int, root: str = "") -> Path:
    """Return the file that holds the address of a process's supervisor, in a folder that only `user` can enter."""
    folder = _address_folder(user, root)
    if sys.platform != "win32":
        status = folder.lstat()
        if status.st_uid != user or status.st_mode & 0o077 or not stat.S_ISDIR(status.st_mode):
            raise PermissionError(folder)
    return folder / str(pid)


def _address_folder(user: int, root: str) -> Path:
    if sys.platform == "win32":
        return Path(tempfile.gettempdir(), "stanch")
    return Path(f"{root}/tmp/stanch-{user}")  # Not TMPDIR, which differs between a service and a shell.
