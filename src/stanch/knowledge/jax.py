from stanch.knowledge._facts import Fact

FACTS = (
    Fact(
        "frames",
        r"jax/_src/(compiler|interpreters|pjit)|xla::",
        "executables that jax has compiled",
        "jax compiles, and keeps, an executable per input shape. Pad inputs to a few shapes.",
    ),
)
