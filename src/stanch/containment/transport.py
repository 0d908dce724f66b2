"""Messages between the parent and one worker. They take turns, so one region of shared memory serves both ways."""

import io
import mmap
import os
import pickle
import socket
import struct
import sys
import time
from typing import Any

from stanch.model import pickling

_HEADER = struct.Struct("<QI")  # The bytes of the pickle, and the count of the buffers that go beside it.
_SIZE = struct.Struct("<Q")
_LEAST_BUFFER_BYTES = 32_768
_FIRST_READ_BYTES = 16_384
_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})

Packed = tuple[bytes, list[memoryview]]


class _Pickler(pickling.Pickler):
    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if (
            torch
            and type(value) is torch.Tensor
            and value.is_cpu
            and value.layout == torch.strided
            and not value.is_quantized
        ):
            # torch's own pickling copies the whole storage, several times.
            flat = value.detach().resolve_conj().resolve_neg().contiguous().reshape(-1)
            if flat.numel() * flat.element_size() >= _LEAST_BUFFER_BYTES:
                data = pickle.PickleBuffer(flat.view(torch.uint8).numpy())
                return _rebuild_tensor, (data, value.dtype, tuple(value.shape), value.requires_grad)
        return super().reducer_override(value)


def _rebuild_tensor(data: Any, dtype: Any, shape: tuple[int, ...], requires_grad: bool) -> Any:
    return sys.modules["torch"].frombuffer(data, dtype=dtype).reshape(shape).requires_grad_(requires_grad)


def pack(message: tuple[Any, ...], values: Any = None) -> Packed:
    """`values` are those in the message that are the user's. If all are plain, the quicker pickler will do."""
    if values is not None and _PLAIN.issuperset(map(type, values)):
        return pickle.dumps(message, 5), []
    buffers: list[memoryview] = []

    def is_kept_in_band(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes >= _LEAST_BUFFER_BYTES:
            buffers.append(view)
        return view.nbytes < _LEAST_BUFFER_BYTES

    file = io.BytesIO()
    _Pickler(file, 5, is_kept_in_band).dump(message)
    return file.getvalue(), buffers


def detach(packed: Packed) -> Packed:
    """Copy the large buffers, which are otherwise views of arrays that their owner may write to again."""
    body, buffers = packed
    return body, [buffer if type(buffer.obj) is bytes else memoryview(bytes(buffer)) for buffer in buffers]


def deadline_in(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def unpack(body: bytes | bytearray, buffers: list[bytearray]) -> Any:
    return pickle.loads(body, buffers=buffers)


def new_region() -> int | None:
    """Return a descriptor of memory that, unlike /dev/shm, has no small limit in a container."""
    try:
        return os.memfd_create("stanch") if sys.platform == "linux" else None
    except (OSError, AttributeError):
        return None


class Transport:
    """Raises `EOFError` or `OSError` once the other end is gone."""

    def __init__(self, connection: socket.socket, region: int | None) -> None:
        self.connection = connection
        self.region_bytes = 0
        self._region = region
        self._map: mmap.mmap | None = None

    def send(self, packed: Packed) -> None:
        body, buffers = packed
        if not buffers:
            self.connection.sendall(_HEADER.pack(len(body), 0) + body)
            return
        if self._region is not None:
            with self._mapped(sum(map(len, buffers))) as view:
                offset = 0
                for buffer in buffers:
                    view[offset : (offset := offset + len(buffer))] = buffer
        self.connection.sendall(
            _HEADER.pack(len(body), len(buffers)) + b"".join(_SIZE.pack(len(b)) for b in buffers) + body
        )
        for buffer in buffers if self._region is None else ():
            self.connection.sendall(buffer)

    def receive(self) -> tuple[bytes | bytearray, list[bytearray]]:
        data = self.connection.recv(_FIRST_READ_BYTES)
        if len(data) >= _HEADER.size and _HEADER.unpack_from(data) == (len(data) - _HEADER.size, 0):
            return data[_HEADER.size :], []
        early = io.BytesIO(data)
        body_bytes, count = _HEADER.unpack(self._read(early, _HEADER.size))
        sizes = [size for (size,) in _SIZE.iter_unpack(self._read(early, count * _SIZE.size))]
        body = self._read(early, body_bytes)
        if self._region is None or not sizes:
            return body, [self._read(early, size) for size in sizes]
        with self._mapped(sum(sizes)) as view:
            offset = 0
            # Copies, since the next message overwrites the region.
            return body, [bytearray(view[offset : (offset := offset + size)]) for size in sizes]

    def close(self) -> None:
        self.connection.close()
        region, self._region, self._map = self._region, None, None
        if region is not None:
            os.close(region)

    def _read(self, early: io.BytesIO, size: int) -> bytearray:
        data = bytearray(size)
        view = memoryview(data)[early.readinto(data) :]
        while view:
            if not (count := self.connection.recv_into(view)):
                raise EOFError
            view = view[count:]
        return data

    def _mapped(self, size: int) -> memoryview:
        if sys.platform == "linux" and self._region is not None and size > self.region_bytes:
            os.posix_fallocate(self._region, 0, size)  # Fails here with an error, and not later with SIGBUS.
            self._map, self.region_bytes = mmap.mmap(self._region, size), size
        return memoryview(self._map or b"")
