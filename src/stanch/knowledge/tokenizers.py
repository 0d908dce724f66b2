"""Hugging Face's tokenizers."""

import re

from stanch.knowledge._evidence import Evidence
from stanch.knowledge._facts import Fact, Fix
from stanch.model.holder_paths import HolderPath, Step

_WRAPPERS = (
    "transformers.tokenization_utils_fast.PreTrainedTokenizerFast",
    "transformers.tokenization_utils_tokenizers.TokenizersBackend",
)


def _has_cache_methods(evidence: Evidence) -> bool:
    """They came in 0.20.4 and went in 1.0."""
    release = tuple(map(int, re.findall(r"\d+", evidence.versions.get("tokenizers", ""))[:3]))
    return "tokenizers" in evidence.libraries and (0, 20, 4) <= release < (1,)


def _tokenizer(evidence: Evidence) -> HolderPath | None:
    if own := evidence.instance_of("tokenizers.Tokenizer"):
        return own
    wrapper = evidence.instance_of(*_WRAPPERS)
    return wrapper and HolderPath(wrapper.root, (*wrapper.steps, Step("attribute", "backend_tokenizer")))


FACTS = (
    Fact(
        "frames",
        r"\.(so|pyd)\b|::",
        "the native memory of Hugging Face tokenizers",
        "BPE and Unigram models cache up to 10,000 words, and without a pre-tokenizer a word is a whole input.",
        is_vague=True,
        libraries=("tokenizers",),
    ),
)

FIXES = (
    Fix(
        _has_cache_methods,
        "{target}.model._clear_cache() {every}",
        target=_tokenizer,
        after="{target}.model._clear_cache()",
        times=20,
    ),
)
