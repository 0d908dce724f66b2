"""`pytest --stanch`, the `no_leak` marker and the `assert_no_leak` fixture.

Every pytest in the environment loads this, so it must suit old ones, and imports nothing more until it is used.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest

import stanch


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("stanch").addoption(
        "--stanch", action="store_true", help="name the tests that keep memory after they end, and what holds it"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_leak(max_seconds, max_memory): repeat the test, and fail it if that leaks")
    if config.getoption("--stanch"):
        from stanch.integrations.pytest_plugin.hooks import Hooks

        config.pluginmanager.register(Hooks(), "stanch-suite")


@pytest.fixture
def assert_no_leak() -> Callable[..., Any]:
    """`stanch.assert_no_leak(step, inputs)`."""
    return stanch.assert_no_leak


def pytest_runtest_call(item: pytest.Item) -> None:
    marker = item.get_closest_marker("no_leak")
    if marker is not None and isinstance(item, pytest.Function):
        from stanch.integrations.pytest_plugin.marker import repeat

        repeat(item, marker.kwargs)
