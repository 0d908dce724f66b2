"""The name of every meter. A meter that cannot be read is absent from a sample, never zero."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

# Read from outside the process.
CPU_SECONDS = "cpu_seconds"
RESIDENT_BYTES = "resident_bytes"
"""Resident memory without mapped files, where the system can tell them apart."""
SHARED_BYTES = "shared_bytes"
"""The process's proportional share of the shared memory that it maps."""
INHERITED_BYTES = "inherited_bytes"
"""The part of a forked process's resident memory that is still shared with its relatives."""
PEAK_BYTES = "peak_bytes"
"""The kernel's record of the most that has been resident, mapped files included."""
FILE_BYTES = "file_bytes"
ADDRESS_SPACE_BYTES = "address_space_bytes"
THREADS = "threads"
DESCRIPTORS = "descriptors"
HEADROOM_BYTES = "headroom_bytes"

# Read by the probe.
MALLOC_USED_BYTES = "malloc_used_bytes"
MALLOC_FREE_BYTES = "malloc_free_bytes"
PYTHON_BLOCKS = "python_blocks"
COLLECTED_OBJECTS = "collected_objects"
FULL_COLLECTIONS = "full_collections"
MODULES = "modules"
BUSY_THREADS = "busy_threads"
STEPS = "steps"
POSITION = "position"
"""A checksum of the user's lines that the main thread is in. It tells a program's phases apart."""
PLACE = "place"
"""A checksum of the main thread's whole stack. Samples with the same one were taken at the same point of a step."""
IMPORTING = "importing"
EXITING = "exiting"
"""The main thread's own code has ended."""
MEMORY_ERROR = "memory_error"
"""The program is ending with one."""
JOINING = "joining"
"""It is waiting for the other threads to end."""
PROBE_CPU_SECONDS = "probe_cpu_seconds"
SEGMENT_BYTES = "segment_bytes"
"""In multiprocessing's tracker: the segments of shared memory that have not been unlinked, mapped or not."""
POOL_PREFIX = "pool_bytes:"
"""Followed by a library's name: the bytes in use in a pool that bypasses malloc."""

# Each is followed by a device's name. Live bytes are part of the reserved ones, and those of the process's.
DEVICE_LIVE_PREFIX = "device_live_bytes:"
DEVICE_RESERVED_PREFIX = "device_reserved_bytes:"
DEVICE_PROCESS_PREFIX = "device_process_bytes:"
DEVICE_COUNTER_PREFIX = "device_counter_bytes:"
"""Windows' count of the process's bytes, which can rise without a leak."""
DEVICE_FREE_PREFIX = "device_free_bytes:"
DEVICE_FAILURES = "device_failures"
"""How many allocations have run out of device memory."""
DEVICE_FAILED_BYTES = "device_failed_bytes"

# Counted by a middleware. Each is followed by a route.
ROUTE_DONE_PREFIX = "route_done:"
ROUTE_ACTIVE_PREFIX = "route_active:"

# Set by a trial.
STEP_SECONDS = "step_seconds"
"""The time spent in steps so far. A sample that has it was taken between two steps."""
INPUT = "input"
RAISED = "raised"

# Set by the supervisor.
ANSWER_SECONDS = "answer_seconds"
"""How long the probe took to answer, which is mostly its wait for the GIL."""
DISTURBED = "disturbed"
"""Present on a sample that stanch's own work has moved."""

BYTES_PER_BLOCK = 32
"""The smallest ordinary Python object, so that blocks turned into bytes give a lower bound."""


def total(values: Mapping[str, float], prefix: str) -> float | None:
    found = [value for name, value in values.items() if name.startswith(prefix)]
    return sum(found) if found else None


def native_bytes(values: Mapping[str, float]) -> float | None:
    """Return what is in use of malloc's memory and of the libraries' pools."""
    return values[MALLOC_USED_BYTES] + (total(values, POOL_PREFIX) or 0) if MALLOC_USED_BYTES in values else None
