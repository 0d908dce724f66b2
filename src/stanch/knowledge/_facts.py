import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Fact:
    subject: Literal["frames", "holder", "pool"]
    """What `pattern` is searched in: a stack as lines of "file function", a holder, or a pool's name."""
    pattern: str
    words: str
    advice: str | None = None
    kind: Literal["allocator", "bounded"] | None = None
    """`allocator` if the memory is free but kept. `bounded` if it grows only with a job of fixed size."""
    is_vague: bool = False
    """A fact that applies only where no other does."""

    def matches(self, text: str) -> bool:
        return re.search(self.pattern, text) is not None
