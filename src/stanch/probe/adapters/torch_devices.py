"""torch's device allocators. Nothing here starts a context: each is read only once the program has started it."""

from __future__ import annotations

import sys
from _thread import allocate_lock

from stanch.model import meters
from stanch.probe import UnavailableError, tools
from stanch.probe.adapters.torch import devices_met

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from stanch.probe.frames import RawFrame

_MOST_AWAITED_FAILURES = 2  # A search for the largest batch size fails on purpose, many times.
_SNAPSHOT_WAIT_SECONDS = 2.0
_HISTORY_ENTRIES = 1  # Live blocks keep their own stacks. The log of events, unbounded by default, is not needed.

_is_observing = False
_failures = _failed_bytes = 0
_snapshot_taken = allocate_lock()
_owns_history = False
_blocks_before: set[int] = set()


def device_meters(torch: Any) -> dict[str, float]:
    values: dict[str, float] = {}
    for name, live, reserved in _allocators(torch):
        if reserved:
            values[meters.DEVICE_LIVE_PREFIX + name] = live
            values[meters.DEVICE_RESERVED_PREFIX + name] = reserved
    if _failures:
        values |= {meters.DEVICE_FAILURES: _failures, meters.DEVICE_FAILED_BYTES: _failed_bytes}
    return values


def _allocators(torch: Any) -> list[tuple[str, int, int]]:
    for kind in ("cuda", "xpu"):  # ROCm goes by the name of cuda.
        module = vars(torch).get(kind)
        if module and module.is_initialized():
            if kind == "cuda":
                _observe_failures(torch)
            found = [module.memory_stats_as_nested_dict(index) for index in range(module.device_count())]
            return [
                (
                    f"torch {kind}:{i}",
                    stats["allocated_bytes"]["all"]["current"],
                    stats["reserved_bytes"]["all"]["current"],
                )
                for i, stats in enumerate(found)
                if "allocated_bytes" in stats
            ]
    # Before 2.13 only a tensor proves that MPS has started. Asking sooner would fix its limits before the program can.
    if "mps" in devices_met:
        return _mps(torch)
    # Older releases cannot say whether an allocator has started, and in 2.6 `current_accelerator` starts CUDA.
    if not hasattr(torch._C, "_accelerator_isAllocatorInitialized"):
        return []
    accelerator = torch.accelerator
    device = accelerator.current_accelerator()
    if not device or device.type in ("cuda", "xpu") or not torch._C._accelerator_isAllocatorInitialized():
        return []
    if device.type == "mps":
        return _mps(torch)
    indexes = range(accelerator.device_count())
    return [
        (f"torch {device.type}:{i}", accelerator.memory_allocated(i), accelerator.memory_reserved(i)) for i in indexes
    ]


def _mps(torch: Any) -> list[tuple[str, int, int]]:
    return [("torch mps:0", torch.mps.current_allocated_memory(), torch.mps.driver_allocated_memory())]


def _observe_failures(torch: Any) -> None:
    global _is_observing
    if not _is_observing:
        _is_observing = True
        if torch.cuda.get_allocator_backend() == "native":  # Any other would print a warning.
            torch._C._cuda_attach_out_of_memory_observer(_on_failure)


def _on_failure(device: int, wanted_bytes: int, *_: object) -> None:
    """torch calls this before it raises, while all that filled the device is still held. Wait for a snapshot."""
    global _failures, _failed_bytes
    _snapshot_taken.acquire(blocking=False)
    _failed_bytes = wanted_bytes
    _failures += 1
    if _failures <= _MOST_AWAITED_FAILURES:
        _snapshot_taken.acquire(timeout=_SNAPSHOT_WAIT_SECONDS)


def note_snapshot() -> None:
    if _snapshot_taken.locked():
        _snapshot_taken.release()


def switch_history(is_opening: bool) -> list[tuple[tuple[RawFrame, ...], int]]:
    """Start a window of torch's memory history, or end it and return the stack and size of each new live block.

    A history that the program has started is only read.
    """
    global _owns_history, _blocks_before
    torch: Any = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized() or not hasattr(torch._C, "_cuda_isHistoryEnabled"):
        raise UnavailableError("they need CUDA or ROCm, and torch 2.1 or later")
    segments = torch.cuda.memory._snapshot()["segments"]
    blocks = {
        block["address"]: block
        for segment in segments
        for block in segment["blocks"]
        if block["state"] == "active_allocated"
    }
    if not is_opening:
        stop_history()
        new = [block for address, block in blocks.items() if address not in _blocks_before and block.get("frames")]
        return [
            (tuple([(f["filename"], f["line"], f["name"]) for f in block["frames"]]), block["size"]) for block in new
        ]
    _blocks_before = set(blocks)
    if not torch._C._cuda_isHistoryEnabled():
        torch.cuda.memory._record_memory_history(
            "state", context="state", stacks="python", max_entries=_HISTORY_ENTRIES
        )
        _owns_history = True
        _guard.install()
    return []


def stop_history() -> None:
    global _owns_history
    if _owns_history:
        _owns_history = False
        _guard.remove()
        sys.modules["torch"].cuda.memory._record_memory_history(None)


_guard = tools.Guard(stop_history, {"torch.cuda.memory:_record_memory_history": None})
