"""The probe's end of the connection, framed as `multiprocessing.connection` frames the supervisor's."""

from __future__ import annotations

import sys
from functools import partial

from stanch.probe import collector, native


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
            return collector.wait(partial(_winapi.ReadFile, self._handle, self._READ_BYTES))[0]

        def close(self) -> None:
            _winapi.CloseHandle(self._handle)

else:
    import _socket
    import ctypes
    import fcntl
    import resource
    from os import close, getpid, read, write  # Bound now: the program may patch or mock `os`.

    _HIGH_DESCRIPTOR = 1000
    _HEADER_BYTES = 4
    _READ_BYTES = 4096
    # These keep the GIL, which then changes hands once for a sample.
    _fcntl = native.system("fcntl", ctypes.c_int, ctypes.c_int, ctypes.c_int)
    _send = native.system("send", ctypes.c_ssize_t, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int)
    _shutdown = native.system("shutdown", ctypes.c_int, ctypes.c_int, ctypes.c_int)

    def lowest_high_descriptor() -> int:
        return max(min(_HIGH_DESCRIPTOR, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2), 3)

    class Channel:
        """A Unix socket, on a number high enough that the program's own descriptors get their usual ones."""

        def __init__(self, address: str) -> None:
            connection = _socket.socket(_socket.AF_UNIX)
            try:
                connection.settimeout(None)
                connection.connect(address)
                self._descriptor = fcntl.fcntl(connection.fileno(), fcntl.F_DUPFD_CLOEXEC, lowest_high_descriptor())
            finally:
                connection.close()
            self._owner = getpid()  # A mark by which to know it again.
            fcntl.fcntl(self._descriptor, fcntl.F_SETOWN, self._owner)

        def _own(self) -> int:
            """A daemon closes every descriptor, and may then get this number for a file of its own."""
            if _fcntl(self._descriptor, fcntl.F_GETOWN) != self._owner:
                raise DescriptorLostError
            return self._descriptor

        def send(self, message: bytes) -> None:
            data = len(message).to_bytes(_HEADER_BYTES, "big") + message
            sent = max(0, _send(self._own(), data, len(data), _socket.MSG_DONTWAIT))
            while data := data[sent:]:
                sent = collector.wait(partial(write, self._own(), data))

        def receive(self) -> bytes:
            """The supervisor sends nothing more until it has had its answer."""
            data = b""
            while len(data) < _HEADER_BYTES + int.from_bytes(data[:_HEADER_BYTES], "big"):
                part = collector.wait(partial(read, self._own(), _READ_BYTES))
                if not part:
                    raise ConnectionResetError
                data += part
            return data[_HEADER_BYTES:]

        def interrupt(self) -> None:
            """Make `receive` raise, in whichever thread calls it."""
            _shutdown(self._own(), _socket.SHUT_RD)

        def close(self) -> None:
            try:
                close(self._own())
            except OSError:
                return
