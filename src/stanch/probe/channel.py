"""The probe's end of the connection, framed as `multiprocessing.connection` frames the supervisor's."""

from __future__ import annotations

import sys


class DescriptorLostError(OSError):
    """The program has closed the probe's descriptor."""


if sys.platform == "win32":
    import _winapi

    class Channel:
        """A named pipe in message mode. Requests are short, so one read takes a whole one."""

        _READ_BYTES = 1 << 16

        def __init__(self, address: str) -> None:
            _winapi.WaitNamedPipe(address, 5000)
            access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
            self._handle = _winapi.CreateFile(address, access, 0, _winapi.NULL, _winapi.OPEN_EXISTING, 0, _winapi.NULL)

        def send(self, message: bytes) -> None:
            _winapi.WriteFile(self._handle, message)

        def receive(self) -> bytes:
            return _winapi.ReadFile(self._handle, self._READ_BYTES)[0]

        def close(self) -> None:
            _winapi.CloseHandle(self._handle)

else:
    import _socket
    import fcntl
    import resource
    from os import close, getpid, read, write  # Bound now: the program may patch or mock `os`.

    _HIGH_DESCRIPTOR = 1000
    _from_bytes = int.from_bytes

    class Channel:
        """A Unix socket, on a number high enough that the program's own descriptors get their usual ones."""

        def __init__(self, address: str) -> None:
            lowest = min(_HIGH_DESCRIPTOR, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
            connection = _socket.socket(_socket.AF_UNIX)
            try:
                connection.settimeout(None)
                connection.connect(address)
                self._descriptor = fcntl.fcntl(connection.fileno(), fcntl.F_DUPFD_CLOEXEC, max(lowest, 3))
            finally:
                connection.close()
            self._owner = getpid()  # A mark that can be read back without making an object.
            fcntl.fcntl(self._descriptor, fcntl.F_SETOWN, self._owner)

        def _own(self) -> int:
            """A daemon closes every descriptor, and may then get this number for a file of its own."""
            try:
                if fcntl.fcntl(self._descriptor, fcntl.F_GETOWN) == self._owner:
                    return self._descriptor
            except OSError:
                pass
            raise DescriptorLostError

        def _read(self, size: int) -> bytes:
            data = b""
            while len(data) < size:
                part = read(self._own(), size - len(data))
                if not part:
                    raise ConnectionResetError
                data += part
            return data

        def send(self, message: bytes) -> None:
            rest = len(message).to_bytes(4, "big") + message
            while rest:
                written = write(self._own(), rest)
                rest = rest[written:] if written < len(rest) else b""

        def receive(self) -> bytes:
            return self._read(_from_bytes(self._read(4), "big"))

        def close(self) -> None:
            try:
                close(self._own())
            except OSError:
                return
