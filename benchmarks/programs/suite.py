"""suite.py RESULTS SECONDS NAME: run a module or a package of unittest tests, again and again for so many seconds."""

import contextlib
import importlib
import json
import os
import sys
import time
import unittest


def load(name):
    module = importlib.import_module(name)
    if hasattr(module, "__path__") and not hasattr(module, "load_tests"):
        return unittest.TestLoader().discover(name)
    return unittest.TestLoader().loadTestsFromModule(module)


class Result(unittest.TextTestResult):
    def startTest(self, test):
        outcomes.setdefault(test.id(), "passed")
        super().startTest(test)


if __name__ == "__main__":
    path, seconds, name = sys.argv[1:]
    del sys.argv[1:]
    if name.startswith("test."):
        from test import support

        support.use_resources = {}  # No network, and no huge files.
    outcomes, pid, end = {}, os.getpid(), time.monotonic() + float(seconds)
    while not outcomes or time.monotonic() < end:
        result = unittest.TextTestRunner(resultclass=Result, verbosity=2).run(load(name))
        for outcome, tests in (("skipped", result.skipped), ("failed", result.failures + result.errors)):
            for test, _ in tests:
                with contextlib.suppress(AttributeError):
                    test = test.test_case
                if outcomes.get(test.id()) != "failed":
                    outcomes[test.id()] = outcome
    if os.getpid() == pid:
        with open(path, "w") as file:
            json.dump(outcomes, file)
