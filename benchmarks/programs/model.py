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


def application():
    load()

    def wsgi(environ, start_response):
        start_response("200 OK", [("Content-Length", "2")])
        return [call(b"ok")]

    return wsgi


@functools.cache
def large_array():
    import numpy

    return numpy.ones(2_000_000)
