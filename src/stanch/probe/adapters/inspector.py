from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Hidden = list[tuple[str, object]]


class Inspector:
    """For a class's instances: their weight, the labelled references that they hide from the gc, and a few words."""

    def __init__(
        self,
        base: type,
        size: Callable[[Any], int],
        hidden: Callable[[Any], Hidden] | None = None,
        describe: Callable[[Any], str] | None = None,
    ) -> None:
        self.base, self.size, self.hidden, self.describe = base, size, hidden, describe
