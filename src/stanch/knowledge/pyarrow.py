from stanch.knowledge._facts import Fact

FACTS = (
    Fact(
        "pool",
        r"^pyarrow$",
        "pyarrow's memory pool (mimalloc or jemalloc)",
        "ARROW_DEFAULT_MEMORY_POOL=system makes Arrow use malloc instead.",
        kind="allocator",
    ),
)
