from stanch.knowledge._facts import Fact, Fix

_NAMESPACES = ("dnnl", "ideep", "mkldnn", "Xbyak")  # The last is its assembler, which maps each kernel's code.

FACTS = (
    Fact(
        "frames",
        r" (dnnl|ideep|mkldnn|Xbyak)(::|_)| at::native::\w*mkldnn|(^|/)libdnnl\b",
        "oneDNN's primitive cache",
        "oneDNN keeps a primitive per input shape, up to 1,024. ONEDNN_PRIMITIVE_CACHE_CAPACITY sets how many, "
        "and LRU_CACHE_CAPACITY how many torch keeps beside them.",
    ),
)

# torch's ideep has a cache of its own, which keeps primitives alive after oneDNN has let them go. Its least size is 1.
FIXES = tuple(
    Fix(
        lambda evidence: evidence.libraries.intersection(_NAMESPACES),
        settings={"ONEDNN_PRIMITIVE_CACHE_CAPACITY": str(capacity), "LRU_CACHE_CAPACITY": str(max(capacity, 1))},
    )
    for capacity in (0, 8)
)
