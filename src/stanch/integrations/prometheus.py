"""Prometheus metrics for a watch, a middleware or a contained model."""

import time
from collections.abc import Iterator
from typing import Any, get_args

from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from stanch.containment.proxy import Contained
from stanch.model.diagnosis import Diagnosis, Verdict
from stanch.model.errors import StanchError

_FRESH_SECONDS = 5.0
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


def export_metrics(source: Any, registry: CollectorRegistry = REGISTRY, *, name: str = "model") -> None:
    """Publish what `source` measures. `name` labels a contained model, to tell several apart."""
    registry.register(
        _ContainedCollector(source, name) if isinstance(source, Contained) else _DiagnosisCollector(source)
    )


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
            except (StanchError, OSError, EOFError):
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
        for finding in diagnosis.findings:
            if finding.bytes_per_second is not None:
                growth.add_metric([getattr(finding, label) or "" for label in labels], finding.bytes_per_second)
        yield growth
        if diagnosis.seconds_to_limit is not None:
            yield GaugeMetricFamily("stanch_seconds_to_limit", "Until memory is full", diagnosis.seconds_to_limit)


class _ContainedCollector:
    def __init__(self, source: Contained, name: str) -> None:
        self._source, self._name = source, name

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> Iterator[Metric]:
        stats = self._source.stats
        for family, fields in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for field, meaning in fields.items():
                metric = family(f"stanch_contain_{field}", meaning, labels=["model"])
                metric.add_metric([self._name], getattr(stats, field))
                yield metric
