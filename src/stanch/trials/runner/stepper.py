"""The orders that a trial's process takes. Each public method is one, and returns its answer."""

import gc
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from stanch.model.awaiting import Awaiter, Style, style_of
from stanch.model.debug import describe_failure
from stanch.trials.runner import loading, release
from stanch.trials.runner.feed import NOT_YET, Feed
from stanch.trials.runner.result_log import ResultLog
from stanch.trials.runner.values import Digest, shape

Answer = dict[str, Any]

_PROTOCOL_ERRORS = (StopIteration, StopAsyncIteration, GeneratorExit)


class Stepper:
    def __init__(self, roots: dict[str, Any]) -> None:
        self._roots = roots
        self._awaiter = Awaiter()
        self._style: Style = "plain"
        self._steps = self._failures = self._failures_in_a_row = 0
        self._step_seconds = 0.0
        self._log: ResultLog | None = None
        self._digest = Digest()
        self._error: str | None = None
        self._held_input: Any = NOT_YET
        self._run: Callable[[Any], None] = self._step

    def load(self, path: str, is_pickled: bool, import_path: list[str], spool: str | None) -> Answer:
        self._workload = loading.load(path, is_pickled, import_path)
        self._takes_state, self._spool = not is_pickled, spool
        step = self._workload.get("step")
        if not callable(step):
            return {"error": "no step"}
        if is_pickled:
            self._roots["step"] = step
        return {}

    def paste(self, code: str) -> Answer:
        exec(compile(code, "<remedy>", "exec"), self._workload)
        return {}

    def log_results(self, path: str) -> Answer:
        self._log = ResultLog(path)
        return {}

    def set_up(self, condition: str) -> Answer:
        start = time.perf_counter()
        self._roots["state"] = self._call("setup")
        seconds = time.perf_counter() - start
        self._feed = Feed(self._workload.get("inputs"), self._spool)
        self._run = {"new-threads": self._step_in_thread, "reloads": self._reload_and_step}.get(condition, self._step)
        return {"has_state": self._roots["state"] is not None, "setup_seconds": seconds}

    def advance(self, most_steps: int, most_seconds: float, is_spool_complete: bool) -> Answer:
        self._feed.is_spool_complete = is_spool_complete
        deadline, last_step = time.perf_counter() + most_seconds, self._steps + most_steps
        while self._steps < last_step:
            value = self._feed.take() if self._held_input is NOT_YET else self._held_input
            if value is not NOT_YET:
                self._take_step(value)
            if time.perf_counter() >= deadline:
                break
        return self._progress()

    def hold_next_input(self, is_spool_complete: bool) -> Answer:
        """Run the next input, see whether that raises anything, and repeat it from now on."""
        self._feed.is_spool_complete = is_spool_complete
        self._held_input = self._feed.take()
        raised = 0

        def count_exceptions(frame: Any, event: str, argument: Any) -> Any:
            nonlocal raised
            frame.f_trace_lines = False
            raised += event == "exception" and not issubclass(argument[0], _PROTOCOL_ERRORS)
            return count_exceptions

        if self._held_input is not NOT_YET:
            sys.settrace(count_exceptions)
            self._take_step(self._held_input)
            sys.settrace(None)
        return self._progress() | {"raised": raised}

    def keep_to_shapes(self, count: int, is_spool_complete: bool) -> Answer:
        """Run the first few inputs twice, and from then on only inputs of their shapes."""
        self._feed.is_spool_complete = is_spool_complete
        values = [value for _ in range(count) if (value := self._feed.take()) is not NOT_YET]
        for value in values * 2:
            self._take_step(value)
        self._feed.only_shapes = set(map(shape, values))
        self._steps = self._failures = 0
        return {}

    def collect(self) -> Answer:
        gc.collect()
        return {}

    def describe(self, holders: list[str]) -> Answer:
        """Describe the way to each holder, and each part of the state."""
        described = {}
        for expression in (*holders, *release.entries(self._roots.get("state"))):
            try:
                described[expression] = release.describe(expression, self._roots)
            except Exception as error:  # A property of the workload's has failed. Fewer remedies are tried.
                describe_failure(error, "following a holder")
        return {"objects": described}

    def clear(self, expression: str) -> Answer:
        return {"method": release.clear(expression, self._roots)}

    def tear_down(self) -> Answer:
        self._call("teardown", self._roots.get("state"))
        return {"entries": release.entries(self._roots.get("state"))}

    def drop(self, entry: str) -> Answer:
        release.drop(entry, self._roots)
        return {}

    def _progress(self) -> Answer:
        if self._log:
            self._log.flush()
        if self._held_input is not NOT_YET:
            gc.collect(1)  # Or one input's young garbage would be charged to another.
        # The interpreter's method cache keeps up to 4,096 names alive, which looks like a small leak.
        if sys.version_info < (3, 13):
            sys._clear_type_cache()
        else:
            sys._clear_internal_caches()
        return {
            "steps": self._steps,
            "failures": self._failures,
            "failures_in_a_row": self._failures_in_a_row,
            "step_seconds": self._step_seconds,
            "style": self._style,
            "last_error": self._error,
            "inputs_taken": self._feed.taken,
            "ran_out_at": self._feed.ran_out_at,
            "distinct_inputs": len(self._feed.fingerprints),
            "distinct_shapes": len(self._feed.shapes),
        }

    def _take_step(self, value: Any) -> None:
        start = time.perf_counter()
        try:
            self._run(value)
            self._failures_in_a_row = 0
        except Exception as error:
            if not self._failures:
                traceback.print_exc()
            self._failures += 1
            self._failures_in_a_row += 1
            self._error = type(error).__name__
            self._note_result(self._error)
        self._step_seconds += time.perf_counter() - start
        self._steps += 1
        if self._log:
            self._log.add(self._digest)
            self._digest = Digest()

    def _note_result(self, value: Any) -> None:
        if self._log:
            start = time.perf_counter()
            self._digest.add(value)
            self._step_seconds -= time.perf_counter() - start

    def _step(self, value: Any) -> None:
        step = self._workload["step"]
        result = step(self._roots["state"], value) if self._takes_state else step(value)
        self._style = style_of(result)
        self._awaiter.exhaust(result, self._note_result)

    def _step_in_thread(self, value: Any) -> None:
        failed = []

        def work() -> None:
            try:
                self._step(value)
            except Exception:
                failed.append(True)

        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        if failed:
            raise RuntimeError("the step fails in a thread")

    def _reload_and_step(self, value: Any) -> None:
        self._call("teardown", self._roots.pop("state"))
        gc.collect()  # A model is usually a cycle. The question is what even a collection leaves.
        self._roots["state"] = self._call("setup")
        self._step(value)

    def _call(self, name: str, *arguments: Any) -> Any:
        function = self._workload.get(name)
        return self._awaiter.finish(function(*arguments)) if function else None
