"""Repeat a test that is marked `no_leak`."""

import copy
import inspect
import unittest
from collections.abc import Callable, Mapping
from typing import Any

import pytest

import stanch
from stanch.integrations.errors import LeakError


def repeat(item: pytest.Function, caps: Mapping[str, Any]) -> None:
    try:
        stanch.assert_no_leak(_step_of(item), **caps)
    except LeakError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


def _step_of(item: pytest.Function) -> Callable[[object], object]:
    test = item.obj
    case = getattr(test, "__self__", None)
    if not isinstance(case, unittest.TestCase):
        arguments = {name: item.funcargs[name] for name in inspect.signature(test).parameters if name in item.funcargs}
        return lambda _: test(**arguments)

    def run_case(_: object) -> None:
        """Go from `setUp` to the cleanups, on a copy that has what pytest's fixtures gave the instance."""
        result = unittest.TestResult()
        copy.copy(case)(result)
        for _case, reason in result.skipped:
            raise unittest.SkipTest(reason)
        for _case, traceback in result.errors + result.failures:
            raise AssertionError(traceback)

    return run_case
