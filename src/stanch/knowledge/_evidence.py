"""The typed facts that a remedy matches on."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from stanch.model.diagnosis import Layer, Verdict
from stanch.model.holder_paths import HolderPath


@dataclass(frozen=True)
class LiveObject:
    """An object of the trial's, on the way to the holder or in the state."""

    path: HolderPath
    classes: tuple[str, ...]
    """Its class and that one's bases, as in `spacy.language.Language`. For a module, its name."""
    file: str = ""
    """Where its class was defined."""


@dataclass(frozen=True)
class Evidence:
    """What the trials have shown of the main finding. A `Fix` decides from this whether it applies."""

    kind: Verdict
    layer: Layer
    holder: HolderPath | None = None
    """`None` if no Python expression leads to the memory."""
    objects: tuple[LiveObject, ...] = ()
    """Those on the way to the holder, innermost first."""
    state: tuple[LiveObject, ...] = ()
    """The state, or its entries."""
    types: frozenset[str] = frozenset()
    """The qualified names of what piles up and of what holds it, in Python or C++."""
    libraries: frozenset[str] = frozenset()
    """The packages, binaries and namespaces of those types, and of the code that made the memory."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """Of the installed packages that were imported."""
    allocators: Mapping[str, str] = field(default_factory=dict)
    """Those other than glibc's whose memory grew, such as `jemalloc`, each with the path of the binary that has it."""
    pools: frozenset[str] = frozenset()
    """The pools that adapters meter, if some allocator keeps memory."""
    has_free_heap: bool = False
    """Free memory piles up in glibc's malloc."""
    emptied: HolderPath | None = None
    """The call with which a trial emptied the holder, as in `cache.clear()`."""
    has_quick_setup: bool = False

    def instance_of(self, *classes: str) -> HolderPath | None:
        """Return the path of the nearest object of one of these classes. With no holder, it may be any in the state."""
        objects = self.objects or self.state
        return next((found.path for found in objects if set(classes) & set(found.classes)), None)
