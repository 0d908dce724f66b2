"""Keep the probe's allocations from setting off a collection, which would run the program's finalizers on its thread.

Between requests the probe makes no object that the gc counts. Within one, it uses this.
"""

from __future__ import annotations

import gc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Result = TypeVar("Result")

_OUT_OF_REACH = 2**31 - 2


def briefly_off(work: Callable[[Any], Result], argument: object) -> Result:
    """For work that keeps the GIL, so that the program cannot see the switch."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return work(argument)
    finally:
        if collecting:
            gc.enable()


def put_off(work: Callable[[Any], Result], argument: object) -> Result:
    """For work during which the program runs, and may itself switch the gc on or off."""
    threshold = briefly_off(_swap_threshold, _OUT_OF_REACH)
    try:
        return work(argument)
    finally:
        if gc.get_threshold()[0] == _OUT_OF_REACH != threshold:
            gc.set_threshold(threshold)


def _swap_threshold(new: int) -> int:
    old = gc.get_threshold()[0]
    gc.set_threshold(new)
    return old
