"""An ONNX Runtime session that grows with each new prompt length, and not with a repeated prompt.

This is the CPU's counterpart of growth that was reported on DirectML.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from stanch.inputs import arrays


def setup():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    return {"session": onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])}


def inputs():
    return arrays(1, (8, 128), dtype="int64", high=30_000)


def step(state, tokens):
    feed = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    return state["session"].run(None, feed)[0]
