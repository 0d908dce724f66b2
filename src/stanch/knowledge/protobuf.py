from stanch.knowledge._facts import Fact

FACTS = (
    Fact(
        "frames",
        r" _?upb_Arena|^google/_upb/_message\.",
        "a protobuf message's arena (upb)",
        "An arena is freed only with its message.",
    ),
)
