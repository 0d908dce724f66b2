from stanch.knowledge._facts import Fact, Fix

FACTS = (
    Fact(
        "frames",
        r"tokenizers[/.:]",
        "the native memory of Hugging Face tokenizers",
        "BPE and Unigram models cache up to 10,000 words, and without a pre-tokenizer a word is a whole input.",
        is_vague=True,
    ),
)

FIXES = (
    Fix(
        r"^holder: (?P<target>state.*)\nheld: .*Hugging Face tokenizers",
        "{target}.model._clear_cache() {every}",
        after='getattr({target}, "backend_tokenizer", {target}).model._clear_cache()',
        times=20,
    ),
)
