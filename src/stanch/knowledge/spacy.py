from stanch.knowledge._facts import Fact, Fix

FACTS = (
    Fact(
        "holder",
        r"\.vocab\b.*(\.mem|\.strings|Pool|StringStore)",
        "spaCy's vocabulary",
        "Every new word stays in the vocabulary, unless it is first seen inside `with nlp.memory_zone():`.",
    ),
)

FIXES = (
    Fix(
        r"^holder: (?P<target>.*?)(\.(vocab|tokenizer)\b|$)(?s:.*)^(held|site): .*(spaCy|spacy/)",
        "with {target}.memory_zone(): …",
        before="# A zone is not thread-safe on a shared pipeline, and each Doc made in one dies with it.",
        within="{target}.memory_zone()",
    ),
)
