"""Carry the supervisor's orders to a trial's main thread, which runs the steps."""

from __future__ import annotations

from _queue import Empty, SimpleQueue
from functools import partial
from threading import main_thread

from stanch.probe import collector, frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from stanch.probe.frames import RawFrame

orders: SimpleQueue[tuple[Any, ...]] = SimpleQueue()
answers: SimpleQueue[dict[str, Any]] = SimpleQueue()


def deliver(
    order: tuple[Any, ...] | None, patience_seconds: float
) -> tuple[dict[str, Any] | None, tuple[RawFrame, ...]]:
    """Post an order, if there is one, and wait. Return the answer, or else where the main thread is."""
    if order:
        orders.put(order)
    try:
        return collector.wait(partial(answers.get, True, patience_seconds)), ()
    except Empty:
        return None, frames.describe(frames.of_threads().get(main_thread().ident or 0))
