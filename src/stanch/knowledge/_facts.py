import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from stanch.knowledge import _libraries
from stanch.knowledge._evidence import Evidence
from stanch.model.holder_paths import HolderPath


@dataclass(frozen=True)
class Fact:
    """What some frames, a holder or a pool mean, in words for the report."""

    subject: Literal["frames", "holder", "pool"]
    """What `pattern` is searched in: each frame of a stack as "file function", a holder's expression with its
    owner's and its contents' types, or a pool's name."""
    pattern: str
    words: str
    advice: str | None = None
    kind: Literal["allocator", "bounded"] | None = None
    """`allocator` if the memory is free but kept. `bounded` if it grows only with a job of fixed size."""
    is_vague: bool = False
    """A fact that applies only where no other does."""
    is_forgotten: bool = False
    """A holder that users do not know they have, and so worth a word even where it does not grow."""
    libraries: tuple[str, ...] = ()
    """The frame, or one of the holder's types, must belong to one of these: a top-level package, a binary such as
    `hdf5` for libhdf5.so, or a C++ or Rust namespace."""

    def matches(self, text: str) -> bool:
        lines = text.splitlines() if self.subject == "frames" else [text]
        return any(re.search(self.pattern, line) and self._is_about(line) for line in lines)

    def _is_about(self, line: str) -> bool:
        if self.subject == "frames":
            file, _, function = line.partition(" ")
            found = _libraries.of_frame(file, function)
        else:
            found = {line, *map(_libraries.of_name, _libraries.qualified_names(line))}
        return not self.libraries or not found.isdisjoint(self.libraries)


@dataclass(frozen=True)
class Fix:
    """A remedy for `check` to try. In its texts, `{target}` is the target's code and `{every}` the period."""

    applies: Callable[[Evidence], object]
    summary: str = ""
    target: Callable[[Evidence], HolderPath | None] | None = None
    """If it finds none, the fix does not apply."""
    settings: Mapping[str, str] | Callable[[Evidence], Mapping[str, str]] | None = None
    """Environment variables, in place of code."""
    prelude: str = ""
    """Code to run once, after the workload's own and before `setup()`."""
    before: str = ""
    """Code to run before each step."""
    within: str = ""
    """A context manager to run the step in."""
    after: str = ""
    """Code to run after a step."""
    times: int = 0
    """How often in a trial `after` runs, if not after each step."""
    is_for_free_heap: bool = False
    is_general: bool = False
    """It is tried after the fixes that belong to the library at fault."""
    is_last_resort: bool = False
    """It is tried only while nothing has cured the growth."""
