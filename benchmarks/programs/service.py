"""A torch service that answers from threads: `asgi()` for uvicorn's workers, and `wsgi()` for gevent's."""

import os

import torch

torch.manual_seed(0)
torch.set_num_threads(2)
model = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()


def infer(length):
    with torch.no_grad():
        return f"{os.getpid()} {model(torch.linspace(0, 1, length * 32).view(1, length, 32))[0, -1, 0]:.3f}"


def asgi():
    import anyio
    from fastapi import FastAPI
    from fastapi.responses import PlainTextResponse

    app = FastAPI()
    app.get("/{length}", response_class=PlainTextResponse)(lambda length: infer(int(length)))

    @app.middleware("http")
    async def cancel_something(request, call_next):
        with anyio.move_on_after(0.001):
            await anyio.sleep(1)
        return await call_next(request)

    return app


def wsgi():
    import gevent
    from flask import Flask

    app = Flask(__name__)
    app.get("/<int:length>")(lambda length: gevent.get_hub().threadpool.apply(infer, [length]))
    return app
