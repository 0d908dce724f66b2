"""CLIP image encoding, handed to a thread pool faster than the pool finishes it, and never awaited.

The model has CLIP's architecture and random weights, so nothing is downloaded.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import torch
from transformers import CLIPVisionConfig, CLIPVisionModelWithProjection

from stanch.inputs import arrays


def setup():
    torch.set_num_threads(1)
    return {
        "model": CLIPVisionModelWithProjection(CLIPVisionConfig(num_hidden_layers=2)).eval(),
        "pool": ThreadPoolExecutor(2),
    }


def inputs():
    return arrays(1, 3, 224, 224)


@torch.no_grad()
def encode(model, pixels):
    return model(pixel_values=torch.from_numpy(pixels)).image_embeds


def step(state, pixels):
    state["pool"].submit(encode, state["model"], pixels)
    time.sleep(0.005)


def teardown(state):
    state["pool"].shutdown(cancel_futures=True)
