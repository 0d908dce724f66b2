import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Fact:
    subject: Literal["frames", "holder", "pool"]
    """What `pattern` is searched in: a stack as lines of "file function", a holder's expression with its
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

    def matches(self, text: str) -> bool:
        return re.search(self.pattern, text) is not None


@dataclass(frozen=True)
class Fix:
    """A remedy to try. In its texts, `{target}` is the pattern's group of that name and `{every}` the period."""

    pattern: str
    """Searched in the evidence: lines of "kind:", "layer:", "holder:", "held:", "site:", "also:" and "emptied:",
    then "quick setup" and "free heap" where they apply."""
    summary: str = ""
    settings: tuple[tuple[str, str], ...] = ()
    """Environment variables, in place of code."""
    prelude: str = ""
    before: str = ""
    within: str = ""
    """A context manager to run the step in."""
    after: str = ""
    times: int = 0
    """How often in a trial `after` runs, if not after each step."""
    is_for_free_heap: bool = False
    is_general: bool = False
    """It is tried after the fixes that belong to the library at fault."""
