"""What the probe knows of particular libraries. An adapter acts only once the program has imported its library.

An adapter is a module with any of `meters`, `device_meters` and `inspectors`, each of which takes the library.
"""

from __future__ import annotations

import sys

from stanch.model.debug import describe_failure
from stanch.probe.adapters import cupy, jax, numpy, pyarrow, resource_tracker, tensorflow, torch, torch_devices

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import ModuleType
    from typing import Any

    from stanch.probe.adapters.inspector import Inspector

_ADAPTERS = (
    ("cupy", cupy),
    ("jax", jax),
    ("multiprocessing.resource_tracker", resource_tracker),
    ("numpy", numpy),
    ("pyarrow.lib", pyarrow),
    ("tensorflow", tensorflow),
    ("torch", torch),
    ("torch", torch_devices),
)

_added: dict[tuple[str, str], bytes | ModuleType] = {}
"""Other packages' adapters, by library and file. Each is source until the program has imported its library."""
_has_used_device = False
_may_use_device = True


def add(found: list[tuple[str, str, bytes]]) -> None:
    """Take the adapters that the supervisor has found. The program's environment need not have them."""
    for library, file, source in found:
        _added.setdefault((library, file), source)


def _imported(name: str) -> ModuleType | None:
    library = sys.modules.get(name)
    return None if getattr(getattr(library, "__spec__", None), "_initializing", False) else library


def _run_source(name: str, file: str, source: bytes) -> ModuleType:
    """The module stays out of `sys.modules`, which the program may be going through."""
    module = _added[name, file] = type(sys)(f"stanch's adapter for {name}")
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        describe_failure(error, module.__name__)
    return module


def _loaded(hook: str) -> Iterator[tuple[Callable[..., Any], ModuleType]]:
    for name, adapter in _ADAPTERS:
        if callable(getattr(adapter, hook, None)) and (library := _imported(name)):
            yield getattr(adapter, hook), library
    for (name, file), added in list(_added.items()):
        if library := _imported(name):
            module = _run_source(name, file, added) if isinstance(added, bytes) else added
            if callable(getattr(module, hook, None)):
                yield getattr(module, hook), library


def _collect(hook: str, check: Callable[[Any], Any], *arguments: object) -> Iterator[Any]:
    for function, library in _loaded(hook):
        try:
            yield from check(function(library, *arguments))
        except Exception as error:  # A release unlike the adapter, or a failing driver: those figures are unknown.
            describe_failure(error, "an adapter")


def _numbers(values: dict[str, float]) -> list[tuple[str, float]]:
    """Anything else could not be sent, and would cost the whole sample."""
    return [(str(name), float(value)) for name, value in values.items()]


def read_meters() -> dict[str, float]:
    global _has_used_device
    devices = dict(_collect("device_meters", _numbers)) if _may_use_device else {}
    _has_used_device |= bool(devices)
    return dict(_collect("meters", _numbers)) | devices


def note_fork() -> None:
    """A device's driver does not survive a fork."""
    global _may_use_device
    _may_use_device = not _has_used_device


def inspectors(kept: list[object]) -> list[Inspector]:
    """An adapter puts in `kept` each object that it makes and that may release the GIL when it is freed."""
    return list(_collect("inspectors", list, kept))
