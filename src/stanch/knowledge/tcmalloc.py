"""gperftools' tcmalloc, preloaded or bundled."""

from stanch.knowledge._facts import Fix

FIXES = (Fix(lambda evidence: "tcmalloc" in evidence.allocators, settings={"TCMALLOC_AGGRESSIVE_DECOMMIT": "true"}),)
