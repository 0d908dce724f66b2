"""The `no_leak` marker and the `assert_no_leak` fixture. Nothing else is imported until a test uses one."""

import inspect
from collections.abc import Callable
from typing import Any

import pytest

import stanch


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_leak(max_seconds, max_memory): repeat the test, and fail it if that leaks")


@pytest.fixture
def assert_no_leak() -> Callable[..., Any]:
    """`stanch.assert_no_leak(step, inputs)`."""
    return stanch.assert_no_leak


def pytest_runtest_call(item: pytest.Item) -> None:
    marker = item.get_closest_marker("no_leak")
    if marker is None or not isinstance(item, pytest.Function):
        return
    test = item.obj
    arguments = {name: item.funcargs[name] for name in inspect.signature(test).parameters if name in item.funcargs}
    try:
        stanch.assert_no_leak(lambda _: test(**arguments), **marker.kwargs)
    except AssertionError as error:
        if str(error).split(" ")[0] not in ("LEAK", "BACKLOG", "INCONCLUSIVE"):
            raise  # The test's own assertion.
        raise pytest.fail.Exception(str(error), pytrace=False) from None
