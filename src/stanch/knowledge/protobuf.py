from stanch.knowledge._facts import Fact

FACTS = (
    Fact(
        "frames",
        r"upb_Arena|_upb/_message",
        "a protobuf message's arena (upb)",
        "An arena is freed only with its message.",
    ),
)
