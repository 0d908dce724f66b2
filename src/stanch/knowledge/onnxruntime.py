from stanch.knowledge._facts import Fact, Fix

_SESSIONS_WITHOUT = """
    import onnxruntime
    _init = onnxruntime.InferenceSession.__init__
    def __init__(self, model, sess_options=None, *args, **kwargs):
        sess_options = sess_options or onnxruntime.SessionOptions()
        {} = False
        _init(self, model, sess_options, *args, **kwargs)
    onnxruntime.InferenceSession.__init__ = __init__
"""

FACTS = (
    Fact(
        "frames",
        "",
        "onnxruntime's arena and memory patterns",
        "A session's arena grows to its largest input. See SessionOptions.enable_cpu_mem_arena and enable_mem_pattern.",
        kind="allocator",
        libraries=("onnxruntime",),
    ),
)

FIXES = tuple(
    Fix(
        lambda evidence: "onnxruntime" in evidence.libraries,
        f"{options} = False",
        prelude=_SESSIONS_WITHOUT.format(options),
    )
    for options in ("sess_options.enable_mem_pattern", "sess_options.enable_cpu_mem_arena")
)
