from stanch.knowledge._facts import Fact, Fix

FACTS = (
    Fact(
        "frames",
        r"^jax/_src/(compiler|interpreters|pjit)|^jaxlib/.* xla::",
        "executables that jax has compiled",
        "jax compiles, and keeps, an executable per input shape. Pad inputs to a few shapes.",
    ),
)

FIXES = (
    Fix(
        lambda evidence: {"jax", "jaxlib"} & evidence.libraries,
        "jax.clear_caches() {every}",
        prelude="import jax",
        after="jax.clear_caches()",
        times=6,
    ),
)
