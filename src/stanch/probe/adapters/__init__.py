"""What the probe knows of particular libraries. An adapter acts only once the program has imported its library.

An adapter is a module with any of `meters`, `device_meters` and `inspectors`, each of which takes the library.
"""

from __future__ import annotations

import sys

from stanch.probe.adapters import cupy, jax, numpy, pyarrow, torch, torch_devices

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import ModuleType
    from typing import Any

    from stanch.probe.adapters.inspector import Inspector

_ADAPTERS = (
    ("cupy", cupy),
    ("jax", jax),
    ("numpy", numpy),
    ("pyarrow.lib", pyarrow),
    ("torch", torch),
    ("torch", torch_devices),
)

_has_used_device = False
_may_use_device = True


def _loaded(hook: str) -> Iterator[tuple[Callable[..., Any], ModuleType]]:
    for name, adapter in _ADAPTERS:
        library = sys.modules.get(name)
        if (
            library
            and hasattr(adapter, hook)
            and not getattr(getattr(library, "__spec__", None), "_initializing", False)
        ):
            yield getattr(adapter, hook), library


def _collect(hook: str, *arguments: object) -> Iterator[Any]:
    for function, library in _loaded(hook):
        try:
            yield function(library, *arguments)
        except Exception:
            continue  # A release unlike the adapter, or a failing driver: those figures are unknown.


def read_meters() -> dict[str, float]:
    global _has_used_device
    devices = (
        {name: value for values in _collect("device_meters") for name, value in values.items()}
        if _may_use_device
        else {}
    )
    _has_used_device |= bool(devices)
    return {name: value for values in _collect("meters") for name, value in values.items()} | devices


def note_fork() -> None:
    """A device's driver does not survive a fork."""
    global _may_use_device
    _may_use_device = not _has_used_device


def inspectors(kept: list[object]) -> list[Inspector]:
    """An adapter puts in `kept` each object that it makes and that may release the GIL when it is freed."""
    return [inspector for found in _collect("inspectors", kept) for inspector in found]
