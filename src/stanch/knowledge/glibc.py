from stanch.knowledge._facts import Fix

FIXES = (
    Fix(
        lambda evidence: evidence.has_free_heap,
        "malloc_trim(0) {every}",
        prelude="import ctypes\n_libc = ctypes.CDLL(None)",
        after="_libc.malloc_trim(0)",
        times=20,
        is_for_free_heap=True,
    ),
    Fix(lambda evidence: evidence.has_free_heap, settings={"MALLOC_MMAP_THRESHOLD_": "131072"}, is_for_free_heap=True),
    Fix(
        lambda evidence: evidence.has_free_heap and (evidence.layer == "threads" or evidence.kind == "allocator"),
        settings={"MALLOC_ARENA_MAX": "1"},
        is_for_free_heap=True,
    ),
)
