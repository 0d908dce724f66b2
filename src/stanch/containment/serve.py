"""A worker's process. One thread runs the factory and every call, so per-thread set-up, as for a GPU, holds."""

import contextlib
import os
import pickle
import signal
import socket
import sys
import threading
import time
import traceback
from functools import reduce
from typing import Any

from stanch.containment import transport
from stanch.model import meters, pickling
from stanch.model.awaiting import Awaiter, is_stream

CALL, NEXT = "call", "next"
VALUE, STREAM, END, ERROR = "value", "stream", "end", "error"

_PARENT_POLL_SECONDS = 0.2
_DEVICE_POLL_SECONDS = 0.02
_END = object()


class _Server:
    def __init__(self, meters_device: bool) -> None:
        self._model: Any = None
        self._streams: dict[int, Any] = {}
        self._last_stream = 0
        self._finish = Awaiter().finish
        self._device_due = 0.0 if meters_device else float("inf")

    def load(self, recipe: bytes) -> tuple[str, Any]:
        factory, warm_up = pickle.loads(recipe)
        self._model = self._finish(factory())
        if warm_up:
            self._finish(warm_up(self._model))
        return VALUE, None

    def handle(self, body: bytes | bytearray, buffers: list[bytearray]) -> tuple[str, Any]:
        kind, target, arguments, keywords = transport.unpack(body, buffers)
        if kind == NEXT:
            return self._next(target, *arguments)
        found = reduce(getattr, target, self._model)
        is_value = target and not callable(found) and not arguments and not keywords
        result = found if is_value else self._finish(found(*arguments, **keywords))
        if is_stream(result):
            self._last_stream += 1
            self._streams[self._last_stream] = result
            return STREAM, self._last_stream
        return VALUE, result

    def reply(self, work: Any, *arguments: Any) -> transport.Packed:
        try:
            kind, value = work(*arguments)
            return transport.pack((kind, value, self._device_bytes()), (value,))
        except BaseException as error:  # Also CancelledError and a Rust panic, which leave the model usable.
            text = traceback.format_exc()
            try:
                packed: bytes | None = pickling.dumps(error)
            except Exception:
                packed = None
            return transport.pack((ERROR, (packed, text), self._device_bytes()))

    def _next(self, number: int, is_closing: bool) -> tuple[str, Any]:
        item = _END
        try:
            if not is_closing:
                stream = self._streams[number]
                item = self._finish(_anext(stream)) if hasattr(stream, "__anext__") else next(stream, _END)
        finally:
            if item is _END:
                self._close_stream(number)
        return (END, None) if item is _END else (VALUE, item)

    def _close_stream(self, number: int) -> None:
        stream = self._streams.pop(number, None)
        with contextlib.suppress(BaseException):
            self._finish(_aclose(stream)) if hasattr(stream, "__anext__") else stream.close()

    def _device_bytes(self) -> float | None:
        if time.monotonic() < self._device_due:
            return None
        from stanch.probe import adapters

        self._device_due = time.monotonic() + _DEVICE_POLL_SECONDS
        return meters.total(adapters.read_meters(), meters.DEVICE_RESERVED_PREFIX)


async def _anext(stream: Any) -> Any:
    return await anext(stream, _END)


async def _aclose(stream: Any) -> None:
    await stream.aclose()


def _exit_with(parent: int) -> None:
    if sys.platform == "win32":
        import psutil

        with contextlib.suppress(psutil.Error):
            psutil.Process(parent).wait()
    else:
        while os.getppid() == parent:
            time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def main(start: dict[str, Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent.
    threading.Thread(target=_exit_with, args=(start["parent"],), daemon=True).start()
    if sys.platform == "win32":
        connection = socket.fromshare(start["socket"])
    else:
        connection = socket.socket(fileno=start["socket"])
    connection.setblocking(True)
    connection.set_inheritable(False)
    link, server = transport.Transport(connection, start["region"]), _Server(start["meters_device"])
    with contextlib.suppress(EOFError, OSError):
        link.send(server.reply(server.load, start["recipe"]))
        while True:
            link.send(server.reply(server.handle, *link.receive()))
