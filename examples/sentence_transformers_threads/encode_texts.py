"""Each request gets a thread pool of its own, which is kept: every idle thread holds megabytes of native state."""

from concurrent.futures import ThreadPoolExecutor

import torch
from sentence_transformers import SentenceTransformer

from stanch.inputs import texts


def setup():
    torch.set_num_threads(1)
    return {"model": SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu"), "pools": []}


def inputs():
    return zip(*[texts(words=8)] * 8, strict=False)


def step(state, batch):
    state["pools"].append(ThreadPoolExecutor(1))
    return state["pools"][-1].submit(state["model"].encode, list(batch)).result()
