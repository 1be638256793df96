"""What `/metrics` shows to Prometheus."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from slicewright.pipeline.runtime.engine.engine import Engine

_BUCKETS = [step * 10.0**power for power in range(-3, 2) for step in (1, 2, 5)]


class Metrics(Collector):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self._requests = Counter(
            "slicewright_requests",
            "Inference requests by HTTP status.",
            ["model", "code"],
            registry=self._registry,
        )
        self._seconds = Histogram(
            "slicewright_request_seconds",
            "From a successful request's headers to its response.",
            ["model"],
            registry=self._registry,
            buckets=_BUCKETS,
        )

    def count(self, model: str, code: int, seconds: float) -> None:
        self._requests.labels(model, code).inc()
        if code == 200:
            self._seconds.labels(model).observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        status, by = self._engine.status(), ["processor"]
        pending = GaugeMetricFamily("slicewright_pending_requests", "Unfinished requests.", labels=["policy"])
        for policy, size in status["queues"].items():
            pending.add_metric([policy], size)
        busy = CounterMetricFamily("slicewright_processor_busy_seconds", "Time spent on requests.", labels=by)
        slowdown = GaugeMetricFamily("slicewright_processor_slowdown", "Against its usual speed.", labels=by)
        up = GaugeMetricFamily("slicewright_processor_up", "0 once it has been taken out.", labels=by)
        for name, state in status["processors"].items():
            busy.add_metric([name], state["busy_seconds"])
            slowdown.add_metric([name], state["slowdown"])
            up.add_metric([name], state["failure"] is None)
        yield from (pending, busy, slowdown, up)
