"""Arrow's default pool is mimalloc or jemalloc, so malloc's figures miss it."""

from __future__ import annotations

from stanch.model.meters import POOL_PREFIX
from stanch.probe.adapters.inspector import Inspector

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def meters(arrow: Any) -> dict[str, float]:
    pool = arrow.default_memory_pool()
    if pool.backend_name == "system" or not pool.max_memory():  # pandas imports Arrow whether or not it is used.
        return {}
    return {POOL_PREFIX + "pyarrow": arrow.total_allocated_bytes()}


def inspectors(arrow: Any, kept: list[object]) -> list[Inspector]:
    is_pooled = arrow.default_memory_pool().backend_name != "system"

    def buffers_of(base: Any) -> Inspector:
        # Unlike `nbytes`, this keeps the GIL. Slices of one array each count its whole buffers.
        return Inspector(base, base.get_total_buffer_size, is_pooled=is_pooled, live_size=base.get_total_buffer_size)

    holders = arrow.Table, arrow.RecordBatch, arrow.ChunkedArray, arrow.Array
    return [buffers_of(base) for base in holders if hasattr(base, "get_total_buffer_size")]
