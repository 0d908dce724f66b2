from stanch.knowledge._facts import Fact, Fix

FACTS = (
    Fact(
        "frames",
        r"dnnl|ideep|mkldnn|Xbyak",
        "oneDNN's primitive cache",
        "oneDNN keeps a primitive per input shape, up to 1,024. ONEDNN_PRIMITIVE_CACHE_CAPACITY sets how many.",
    ),
)

FIXES = (
    Fix(r"^held: .*oneDNN", settings=(("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0"),)),
    Fix(r"^held: .*oneDNN", settings=(("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "8"),)),
)
