"""The name of every meter. A meter that cannot be read is absent from a sample, never zero."""

# Read from outside the process.
CPU_SECONDS = "cpu_seconds"
RESIDENT_BYTES = "resident_bytes"
"""Resident memory without mapped files, where the system can tell them apart."""
SHARED_BYTES = "shared_bytes"
"""The process's proportional share of the shared memory that it maps."""
INHERITED_BYTES = "inherited_bytes"
"""The part of a forked process's resident memory that is still shared with its relatives."""
THREADS = "threads"
DESCRIPTORS = "descriptors"
HEADROOM_BYTES = "headroom_bytes"

# Read by the probe.
MALLOC_USED_BYTES = "malloc_used_bytes"
MALLOC_FREE_BYTES = "malloc_free_bytes"
PYTHON_BLOCKS = "python_blocks"
COLLECTED_OBJECTS = "collected_objects"
MODULES = "modules"
BUSY_THREADS = "busy_threads"
STEPS = "steps"
POSITION = "position"
"""A checksum of the user's lines that the main thread is in. It tells a program's phases apart."""
PLACE = "place"
"""A checksum of the main thread's whole stack. Samples with the same one were taken at the same point of a step."""
IMPORTING = "importing"
EXITING = "exiting"
PROBE_CPU_SECONDS = "probe_cpu_seconds"
POOL_PREFIX = "pool_bytes:"
"""Followed by a library's name: the bytes in use in a pool that bypasses malloc."""

# Set by the supervisor.
DISTURBED = "disturbed"
"""Present on a sample that stanch's own work has moved."""

BYTES_PER_BLOCK = 32
"""The smallest ordinary Python object, so that blocks turned into bytes give a lower bound."""
