"""Calls into the C library and the interpreter. They keep the GIL, and are `None` where they do not exist."""

from __future__ import annotations

import ctypes
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Private handles: setting a result type on `ctypes.pythonapi` would change it for the program too.
# Some Pythons ignore the handle and open the name, and musl cannot open an empty one.
_python = ctypes.PyDLL(ctypes.pythonapi._name, handle=ctypes.pythonapi._handle)
_system = ctypes.PyDLL("kernel32" if sys.platform == "win32" else None)

POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)


def _function(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = getattr(library, name, None)
    if function is not None:
        function.restype = result
        function.argtypes = arguments or None
    return function


def system(name: str, result: Any = ctypes.c_long, *arguments: Any) -> Any:
    return _function(_system, name, result, *arguments)


def interpreter(name: str, result: Any = ctypes.c_void_p, *arguments: Any) -> Any:
    return _function(_python, name, result, *arguments)


def pointer_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


current_thread_state: Callable[[], int] = interpreter("PyThreadState_Get")
