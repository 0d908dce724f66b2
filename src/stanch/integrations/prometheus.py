"""Prometheus metrics for a watch, a middleware or a contained model."""

import itertools
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, get_args

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from stanch.containment.proxy import Contained
from stanch.integrations.middleware import Middleware
from stanch.model.debug import describe_failure
from stanch.model.diagnosis import Diagnosis, Verdict
from stanch.model.errors import StanchError

_FRESH_SECONDS = 5.0  # A diagnosis costs the supervisor up to a second.
_MIRROR_SECONDS = 1.0  # Well under any scrape interval.
_TO_LIMIT = "stanch_seconds_to_limit"
_COUNTERS = {
    "calls": "Calls answered",
    "handovers": "Workers replaced to stay within the budget",
    "stalls": "Handovers during which calls had to wait",
    "crashes": "Workers that died, or were ended for a time-out",
    "load_failures": "Workers that failed to load",
}
_GAUGES = {
    "memory_bytes": "Resident memory of all workers",
    "budget_bytes": "The memory budget",
    "queued": "Calls that wait for a worker",
    "load_seconds": "The longest that a worker has taken to load",
}
_MULTIPROCESS_VARIABLES = ("PROMETHEUS_MULTIPROC_DIR", "prometheus_multiproc_dir")

_models: "weakref.WeakKeyDictionary[CollectorRegistry, dict[str, Contained]]" = weakref.WeakKeyDictionary()


def export_metrics(source: Any, registry: CollectorRegistry = REGISTRY, *, name: str = "model") -> None:
    """Publish what `source` measures. `name` labels a contained model, to tell several apart."""
    collector: _ContainedCollector | _DiagnosisCollector
    if isinstance(source, Contained):
        models = _models.setdefault(registry, {})
        if name in models and models[name] is not source:
            name = next(free for n in itertools.count(2) if (free := f"{name}-{n}") not in models)
        is_first, models[name] = not models, source
        if not is_first:
            return  # A metric may be given only once, so one collector has all the models.
        collector = _ContainedCollector(models)
    else:
        collector = _DiagnosisCollector(source)
    if any(variable in os.environ for variable in _MULTIPROCESS_VARIABLES):
        # A server's master, which loads the application and serves nothing, must not start a watch.
        _Mirror(lambda: collector.collect() if not isinstance(source, Middleware) or source.is_serving else ())
    else:
        registry.register(collector)


class _Mirror:
    """In multiprocess mode a scrape reads only each process's files, so a thread keeps ordinary metrics up to date."""

    def __init__(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._collect = collect
        self._metrics: dict[str, Any] = {}
        self._start()
        if hasattr(os, "register_at_fork"):
            # The client's own lock must not be held in a fork.
            os.register_at_fork(
                before=lambda: self._writing.acquire(),
                after_in_parent=lambda: self._writing.release(),
                after_in_child=self._start,
            )

    def _start(self) -> None:
        self._writing = threading.Lock()
        self._values: dict[tuple[str, tuple[str, ...]], float] = {}
        threading.Thread(target=self._run, name="stanch-metrics", daemon=True).start()

    def _run(self) -> None:
        while True:
            time.sleep(_MIRROR_SECONDS)
            try:
                families = list(self._collect())
                with self._writing:
                    self._write(families)
            except Exception as error:
                describe_failure(error, "exporting metrics")

    def _write(self, families: list[Metric]) -> None:
        values = {}
        for family in families:
            for sample in family.samples:
                if family.name not in self._metrics:
                    details = family.name, family.documentation, list(sample.labels)
                    self._metrics[family.name] = (
                        Counter(*details, registry=None)
                        if family.type == "counter"
                        else Gauge(*details, registry=None, multiprocess_mode="liveall")
                    )
                values[family.name, tuple(sample.labels.values())] = sample.value
        # A series cannot be taken out of the files.
        gone = {key: math.inf if key[0] == _TO_LIMIT else 0.0 for key in self._values if key not in values}
        for (name, labels), value in (values | gone).items():
            series = self._metrics[name].labels(*labels) if labels else self._metrics[name]
            if isinstance(series, Gauge):
                series.set(value)
            else:
                series.inc(max(0.0, value - self._values.get((name, labels), 0.0)))
        self._values = values


class _DiagnosisCollector:
    def __init__(self, source: Any) -> None:
        self._source = source
        self._diagnosis: Diagnosis | None = None
        self._read_at = -_FRESH_SECONDS

    def describe(self) -> list[Metric]:
        return []  # Or registering would ask for a diagnosis.

    def collect(self) -> Iterator[Metric]:
        if time.monotonic() - self._read_at >= _FRESH_SECONDS:
            try:
                self._diagnosis = self._source.diagnosis
            except StanchError:
                self._diagnosis = None
            self._read_at = time.monotonic()
        if (diagnosis := self._diagnosis) is None:
            return
        verdicts = GaugeMetricFamily("stanch_verdict", "1 for the current verdict", labels=["verdict"])
        for verdict in get_args(Verdict):
            verdicts.add_metric([verdict], verdict == diagnosis.verdict)
        yield verdicts
        labels = ["kind", "layer", "holder", "route", "process"]
        growth = GaugeMetricFamily("stanch_growth_bytes_per_second", "The rate of each finding", labels=labels)
        rates: dict[tuple[str, ...], float] = {}  # Two findings may have the same labels, and two series may not.
        for finding in diagnosis.findings:
            if finding.bytes_per_second is not None:
                key = tuple(getattr(finding, label) or "" for label in labels)
                rates[key] = rates.get(key, 0.0) + finding.bytes_per_second
        for key, rate in rates.items():
            growth.add_metric(key, rate)
        yield growth
        if diagnosis.seconds_to_limit is not None:
            yield GaugeMetricFamily(_TO_LIMIT, "Until memory is full", diagnosis.seconds_to_limit)


class _ContainedCollector:
    def __init__(self, models: dict[str, Contained]) -> None:
        self._models = models

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> Iterator[Metric]:
        stats = {name: model.stats for name, model in list(self._models.items())}
        for family, fields in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for field, meaning in fields.items():
                metric = family(f"stanch_contain_{field}", meaning, labels=["model"])
                for name, figures in stats.items():
                    metric.add_metric([name], getattr(figures, field))
                yield metric
