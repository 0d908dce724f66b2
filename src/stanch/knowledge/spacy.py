from stanch.knowledge._facts import Fact

FACTS = (
    Fact(
        "holder",
        r"\.vocab\b.*(\.mem|\.strings|Pool|StringStore)",
        "spaCy's vocabulary",
        "Every new word stays in the vocabulary, unless it is first seen inside `with nlp.memory_zone():`.",
    ),
)
