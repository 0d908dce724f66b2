"""A model that is slow to load and leaks, and applications that serve it."""

import functools
import os
import time

WEIGHTS_BYTES, LEAK_BYTES = 50_000_000, 200_000


class Model:
    def __init__(self, load_seconds=None):
        time.sleep(float(os.environ["LOAD_SECONDS"]) if load_seconds is None else load_seconds)
        self.kept = [b"x" * WEIGHTS_BYTES]

    def __call__(self, value):
        self.kept.append(b"x" * LEAK_BYTES)
        time.sleep(0.002)
        return value


def load():
    global model
    model = Model()


def call(value):
    return model(value)


def load_in_loky(calls):
    """loky replaces a worker that has grown by a fixed amount."""
    import loky.process_executor

    loky.process_executor._MAX_MEMORY_LEAK_SIZE = calls * LEAK_BYTES
    load()


def wsgi():
    load()

    def application(environ, start_response):
        start_response("200 OK", [("Content-Length", "2")])
        return [call(b"ok")]

    return application


def asgi():
    load()

    async def application(scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]})
            await send({"type": "http.response.body", "body": call(b"ok")})

    return application


@functools.cache
def large_array():
    import numpy

    return numpy.ones(2_000_000)
