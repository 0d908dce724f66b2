"""flair's own trainer on sentence pairs. Each joined sentence is a cycle that keeps its embedding until a collection.

Run it with `stanch run train.py`. The model is a small BERT with random weights, so nothing is downloaded.
"""

import logging
import random
import tempfile
from pathlib import Path

import torch
from flair.data import Corpus, DataPair, Sentence
from flair.datasets import FlairDatapointDataset
from flair.embeddings import TransformerDocumentEmbeddings
from flair.models import TextPairRegressor
from flair.trainers import ModelTrainer
from transformers import BertConfig, BertModel, BertTokenizerFast

WORDS = [f"word{number}" for number in range(300)]


def make_embeddings(folder):
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    (folder / "vocab.txt").write_text("\n".join(vocabulary))
    BertTokenizerFast(str(folder / "vocab.txt"), model_max_length=128).save_pretrained(folder)
    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 256}
    BertModel(BertConfig(vocab_size=len(vocabulary), **sizes)).save_pretrained(folder)
    return TransformerDocumentEmbeddings(str(folder), fine_tune=True)


def make_pairs(count, rng):
    pairs = [DataPair(Sentence(rng.choices(WORDS, k=20)), Sentence(rng.choices(WORDS, k=20))) for _ in range(count)]
    return FlairDatapointDataset([pair.add_label("similarity", str(rng.random())) for pair in pairs])


def main():
    logging.getLogger("flair").setLevel(logging.WARNING)
    torch.set_num_threads(1)
    rng = random.Random(0)
    corpus = Corpus(make_pairs(400, rng), sample_missing_splits=False)
    with tempfile.TemporaryDirectory() as folder:
        model = TextPairRegressor(make_embeddings(Path(folder)), "similarity", embed_separately=False)
        ModelTrainer(model, corpus).fine_tune(
            Path(folder, "run"), max_epochs=6, mini_batch_size=4, save_final_model=False
        )


if __name__ == "__main__":
    main()
