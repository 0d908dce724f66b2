"""mimalloc, preloaded or bundled."""

from stanch.knowledge._facts import Fix

FIXES = (
    Fix(lambda evidence: "mimalloc" in evidence.allocators, settings={"MIMALLOC_PURGE_DELAY": "0"}),
    # The same, as releases before 2.1 call it.
    Fix(
        lambda evidence: "mimalloc" in evidence.allocators,
        settings={"MIMALLOC_DECOMMIT_DELAY": "0", "MIMALLOC_PAGE_RESET": "1"},
        is_last_resort=True,
    ),
)
