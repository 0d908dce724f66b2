"""`pytest --stanch`: measure each test from its set-up to its teardown, without the fixtures that outlive it."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Generator
from typing import Any

import pytest

from stanch.analysis import suite
from stanch.integrations.pytest_plugin.meter import Meter
from stanch.integrations.pytest_plugin.tally import Tally
from stanch.model.debug import describe_failure
from stanch.model.suite import RECORD_BYTES, SuiteResult
from stanch.recording.decode import decode
from stanch.reports import words
from stanch.reports.suite import lines

Wrapper = Generator[None, Any, None]


class Hooks:
    def __init__(self) -> None:
        self._run: _Run | None = None
        self._results: list[SuiteResult] = []
        self._has_failed = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Wrapper:
        self._safely(_Run.begin_test, item, nextitem)
        yield
        self._safely(_Run.end_test)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Wrapper:
        if request.scope == "function":
            yield
            return
        self._safely(_Run.begin_fixture)
        outcome = yield
        if not outcome.excinfo:
            self._safely(_Run.end_fixture, fixturedef.argname, outcome.get_result())
            # The last finalizer to be added runs first.
            request.addfinalizer(functools.partial(self._safely, _Run.drop_fixture, fixturedef.argname))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if self._run:  # xdist's controller also gets the reports, and runs no test.
            self._safely(_Run.note_report, report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self) -> None:
        self._safely(_Run.begin_teardown)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._run:
            self._has_failed = False
            self._safely(lambda run: self._results.append(run.tally.finish()))
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["stanch"] = json.dumps(self._results, default=vars)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        sent = getattr(node, "workeroutput", {}).get("stanch")
        if sent is None:
            self._results.append(SuiteResult(0, 0, (), ("the tests of a worker that crashed.",)))
        else:
            self._results += [decode(SuiteResult, fields) for fields in json.loads(sent)]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        results = self._results
        whole = SuiteResult(
            sum(result.judged for result in results),
            sum(result.failed for result in results),
            suite.merge([keeper for result in results for keeper in result.keepers]),
            tuple(dict.fromkeys(note for result in results for note in result.unseen)),
        )
        if results:
            terminalreporter.section("stanch: memory that tests kept")
            for line in lines(whole):
                terminalreporter.write_line(words.printable(line))

    def _safely(self, step: Callable[..., None], *arguments: object) -> None:
        """A failure here ends the measuring, and changes no test's outcome."""
        if self._has_failed:
            return
        try:
            self._run = self._run or _Run()
            step(self._run, *arguments)
        except Exception as error:
            self._has_failed = True
            self._results.append(SuiteResult(0, 0, (), (f"some tests, since {describe_failure(error)}.",)))


class _Run:
    """The tests that this process runs."""

    def __init__(self) -> None:
        self._item: pytest.Item | None = None
        self._next: pytest.Item | None = None
        self._fixtures: dict[str, list[tuple[object, float]]] = {}
        self._phase = "setup"
        self._has_failed = False
        self._gain_bytes = self._dropped_bytes = 0.0
        self._output_bytes = 0
        self.tally = Tally(self._roots)
        self._meter = Meter()

    def begin_test(self, item: pytest.Item, following: pytest.Item | None) -> None:
        self._item, self._next, self._phase, self._has_failed = item, following, "setup", False
        self._gain_bytes = self._dropped_bytes = self._output_bytes = 0

    def begin_fixture(self) -> None:
        gain = self._meter.advance()
        if self._phase != "setup":  # Before a test's own fixtures, only the wider ones come and go.
            self._gain_bytes += gain

    def end_fixture(self, name: str, value: object) -> None:
        self._meter.forget(self._dropped_bytes)
        self._dropped_bytes = 0.0
        self._fixtures.setdefault(name, []).append((value, self._meter.advance()))
        self.tally.new_modules()

    def drop_fixture(self, name: str) -> None:
        if self._phase == "teardown":
            self._judge()
        if self._fixtures.get(name):
            self._dropped_bytes += self._fixtures[name].pop()[1]

    def note_report(self, report: Any) -> None:
        self._has_failed |= report.failed or (report.skipped and hasattr(report, "wasxfail"))
        self._output_bytes = sum(len(text) for _, text in report.sections)
        self._phase = "call" if report.when == "setup" else self._phase

    def begin_teardown(self) -> None:
        self._phase = "teardown"

    def end_test(self) -> None:
        if self._phase != "judged":
            self._judge()
        else:
            level = self._meter.level
            self._meter.forget(self._dropped_bytes + max(0.0, self._gain_bytes))
            self._meter.advance()
            self.tally.note_dropped(level - self._meter.level - self._dropped_bytes)
        self._item = self._next = None

    def _judge(self) -> None:
        assert self._item
        self._phase = "judged"
        self._gain_bytes += self._meter.advance(RECORD_BYTES + self._output_bytes)
        test = _name(self._item)
        if self._has_failed:
            self.tally.failed += 1
            self.tally.new_modules()
        else:
            self.tally.add(test, self._gain_bytes)
        if self._next is None or _name(self._next) != test:
            self.tally.consider(test, self._meter.settle)
        if self._next is None:
            self.tally.take_last_look()

    def _roots(self) -> dict[str, object]:
        lasting = {name: values[-1][0] for name, values in self._fixtures.items() if values}
        passing = getattr(self._item, "funcargs", None) or {}
        roots = {suite.PASSING + name: value for name, value in passing.items() if name not in lasting}
        roots |= {suite.LASTING + name: value for name, value in lasting.items()}
        # One of pytest's own would lead to all that pytest keeps.
        return {name: value for name, value in roots.items() if not type(value).__module__.startswith("_pytest")}


def _name(item: pytest.Item) -> str:
    path, separator, test = item.nodeid.partition("::")
    return path + separator + test.partition("[")[0]
