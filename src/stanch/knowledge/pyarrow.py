from stanch.knowledge._facts import Fact, Fix

FACTS = (
    Fact(
        "pool",
        r"^pyarrow$",
        "pyarrow's memory pool (mimalloc or jemalloc)",
        "ARROW_DEFAULT_MEMORY_POOL=system makes Arrow use malloc instead.",
        kind="allocator",
    ),
)

FIXES = (
    Fix(lambda evidence: "pyarrow" in evidence.pools, settings={"ARROW_DEFAULT_MEMORY_POOL": "system"}),
    Fix(
        lambda evidence: "pyarrow" in evidence.pools,
        "release_unused() on pyarrow's pool {every}",
        prelude="import pyarrow",
        after="pyarrow.default_memory_pool().release_unused()",
        times=20,
    ),
)
