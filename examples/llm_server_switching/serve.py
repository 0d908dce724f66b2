"""An LLM server that keeps one model loaded and switches on demand. Memory fills, and then drops.

Each loaded model refers back to itself through its hook, so one that is switched out waits for a full collection.
Run it with `stanch run serve.py`: it sends itself requests on loopback for 25 seconds.
"""

import itertools
import json
import threading
import time
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

import torch
from transformers import GPT2Config, GPT2LMHeadModel

LAYERS = {"small": 2, "large": 4}  # Random weights, so nothing is downloaded.


class LoadedModel:
    def __init__(self, name):
        self.name, self.tokens = name, 0
        config = GPT2Config(n_layer=LAYERS[name], n_embd=256, n_head=4, vocab_size=4000, bos_token_id=0, eos_token_id=0)
        self.network = GPT2LMHeadModel(config).eval()
        self.network.register_forward_hook(self.count_token)

    def count_token(self, *_):
        self.tokens += 1


class Handler(BaseHTTPRequestHandler):
    loaded = None

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if Handler.loaded is None or Handler.loaded.name != request["model"]:
            Handler.loaded = LoadedModel(request["model"])
        tokens = Handler.loaded.network.generate(torch.tensor([request["prompt"]]), max_new_tokens=8, pad_token_id=0)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(tokens[0].tolist()).encode())

    def log_message(self, *_):
        pass


def main():
    torch.set_num_threads(1)
    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    end = time.monotonic() + 25
    for number in itertools.takewhile(lambda _: time.monotonic() < end, itertools.count()):
        connection = HTTPConnection(*server.server_address)
        request = {"model": list(LAYERS)[number // 6 % 2], "prompt": [1 + number % 3000] * 8}
        connection.request("POST", "/", json.dumps(request))
        connection.getresponse().read()


if __name__ == "__main__":
    main()
