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
        *,
        has_buffer: bool = False,
        is_pooled: bool = False,
        live_size: Callable[[Any], int] | None = None,
        live_references: Callable[[Any], list[object]] = lambda _: [],
    ) -> None:
        """They have a buffer if they point only to plain data. They are pooled if that is not from malloc.

        The `live_` functions are quick, and safe while another thread is using the object in native code.
        """
        self.live_size, self.live_references = live_size, live_references
        self.has_buffer, self.is_pooled = has_buffer, is_pooled
        self.base, self.size, self.hidden, self.describe = base, size, hidden, describe
