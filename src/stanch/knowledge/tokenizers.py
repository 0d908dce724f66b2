from stanch.knowledge._facts import Fact

FACTS = (
    Fact(
        "frames",
        r"tokenizers[/.:]",
        "the native memory of Hugging Face tokenizers",
        "BPE and Unigram models cache up to 10,000 words, and without a pre-tokenizer a word is a whole input.",
        is_vague=True,
    ),
)
