"""What the probe knows of particular libraries. An adapter acts only once the program has imported its library."""

from __future__ import annotations

import sys

from stanch.probe.adapters import numpy, pyarrow, torch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import ModuleType
    from typing import Any

    Hidden = list[tuple[str, object]]
    Inspector = tuple[type, Callable[[Any], int] | None, Callable[[Any], Hidden] | None]
    """A base class, the bytes that an instance owns, and the labelled references that it hides from the gc."""

_ADAPTERS = {"numpy": numpy, "pyarrow.lib": pyarrow, "torch": torch}


def _loaded(hook: str) -> Iterator[tuple[Callable[..., Any], ModuleType]]:
    for name, adapter in _ADAPTERS.items():
        library = sys.modules.get(name)
        if library and hasattr(adapter, hook) and not getattr(library.__spec__, "_initializing", False):
            yield getattr(adapter, hook), library


def read_meters() -> dict[str, float]:
    return {name: value for read, library in _loaded("meters") for name, value in read(library).items()}


def inspectors(kept: list[object]) -> list[Inspector]:
    """An adapter puts in `kept` each object that it makes and that may release the GIL when it is freed."""
    return [inspector for make, library in _loaded("inspectors") for inspector in make(library, kept)]


def note_fork():
    pass


def note_snapshot():
    pass


def close_device_window():
    pass


def switch_device_window():
    pass
