from stanch.knowledge._facts import Fact

FACTS = (
    Fact(
        "frames",
        r"dnnl|ideep|mkldnn|Xbyak",
        "oneDNN's primitive cache",
        "oneDNN keeps a primitive per input shape, up to 1,024. ONEDNN_PRIMITIVE_CACHE_CAPACITY sets how many.",
    ),
)
