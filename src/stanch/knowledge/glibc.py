from stanch.knowledge._facts import Fix

FIXES = (
    Fix(
        r"^also: glibc's malloc",
        "malloc_trim(0) {every}",
        prelude="import ctypes\n_libc = ctypes.CDLL(None)",
        after="_libc.malloc_trim(0)",
        times=20,
    ),
    Fix(r"^also: glibc's malloc", settings=(("MALLOC_MMAP_THRESHOLD_", "131072"),)),
    Fix(r"^also: glibc's malloc|^layer: threads", settings=(("MALLOC_ARENA_MAX", "1"),)),
)
