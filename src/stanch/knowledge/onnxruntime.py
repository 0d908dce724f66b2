from stanch.knowledge._facts import Fact

FACTS = (
    Fact(
        "frames",
        r"onnxruntime",
        "onnxruntime's arena and memory patterns",
        "A session's arena grows to its largest input. See SessionOptions.enable_cpu_mem_arena and enable_mem_pattern.",
        kind="allocator",
    ),
)
