from stanch.knowledge._facts import Fact, Fix

FACTS = (
    Fact(
        "holder",
        r"\.vocab\b|\b(Vocab|StringStore)\b",
        "spaCy's vocabulary",
        "Every new word stays in the vocabulary, unless it is first seen inside `with nlp.memory_zone():`. "
        "To reload the pipeline instead on a GPU, call require_gpu() in the thread that does it.",
        libraries=("spacy", "cymem", "preshed"),
    ),
)

FIXES = (
    Fix(
        lambda evidence: "spacy" in evidence.libraries,
        "with {target}.memory_zone(): …",
        target=lambda evidence: (
            evidence.instance_of("spacy.language.Language") or evidence.instance_of("spacy.vocab.Vocab")
        ),
        before="# A zone is not thread-safe on a shared pipeline, and each Doc made in one dies with it.",
        within="{target}.memory_zone()",
    ),
)
