"""Serves the process's metrics and health over HTTP, and sends the metrics over OTLP."""

import asyncio
import gzip
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager, suppress
from wsgiref.simple_server import WSGIServer
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import structlog
from opentelemetry import metrics
from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.sdk.metrics import MeterProvider, export
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from prometheus_client import (
    CollectorRegistry,
    Metric,
    ProcessCollector,
    generate_latest,
    start_http_server,
)
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, gzip_accepted
from prometheus_client.registry import Collector

from gangyard.runtime.exposition import text_of
from gangyard.runtime.health import with_health
from gangyard.runtime.series import Kind, Readings, Series, Source
from gangyard.runtime.sockets import Address, joined, on_first_free
from gangyard.runtime.telemetry import sends_otlp

log = structlog.get_logger()

_READ_SECONDS = 8
_LAST_EXPORT_SECONDS = 2
# A request of so many stays under the 4 MiB that a collector accepts by default.
_POINTS_PER_EXPORT = 2000
# While a thread encodes a scrape, the event loop waits this long after each of its system calls.
_THREAD_SWITCH_SECONDS = 0.0005
_CUMULATIVE = export.AggregationTemporality.CUMULATIVE


class _Sources:
    """Reads the sources on the event loop that created it, for a caller in another thread."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._loop = asyncio.get_running_loop()

    def read(self, seconds: float = _READ_SECONDS) -> list[Readings]:
        """A thread that a slow collector has held up may outlast the loop, and gets nothing."""
        call = self._read()
        try:
            reading = asyncio.run_coroutine_threadsafe(call, self._loop)
        except RuntimeError:
            call.close()
            return []
        try:
            return reading.result(seconds)
        except TimeoutError:
            reading.cancel()
            log.warning("metrics are left out, as reading them took too long")
        except CancelledError:
            pass
        return []

    async def _read(self) -> list[Readings]:
        return [await source() for source in self._sources]


class _Producer(export.MetricProducer):
    """The readings, for OTLP."""

    def __init__(self, sources: _Sources) -> None:
        self._sources = sources
        self._started = time.time_ns()

    def produce(self, timeout_millis: float = 10_000) -> list[export.ScopeMetrics]:
        found = self._sources.read(min(timeout_millis / 1000, _READ_SECONDS))
        now = time.time_ns()
        made = [self._metric(each, series, now) for each in found for series in each.cells]
        return [export.ScopeMetrics(InstrumentationScope("gangyard.services"), made, "")]

    def _metric(self, readings: Readings, series: Series, now: int) -> export.Metric:
        data: export.DataT
        if series.kind is Kind.HISTOGRAM:
            spreads = [
                export.HistogramDataPoint(
                    *(labels, self._started, now),
                    count=int(sum(counts)),
                    sum=total,
                    bucket_counts=list(map(int, counts)),
                    explicit_bounds=series.bounds,
                    min=None,
                    max=None,
                )
                for labels, (*counts, total) in readings.points(series)
            ]
            data = export.Histogram(spreads, _CUMULATIVE)
        else:
            numbers = [
                export.NumberDataPoint(labels, self._started, now, float(value), ())
                for labels, (value,) in readings.points(series)
            ]
            is_gauge = series.kind is Kind.GAUGE
            data = export.Gauge(numbers) if is_gauge else export.Sum(numbers, _CUMULATIVE, True)
        # A unit would be appended to the name.
        return export.Metric(series.name, series.description, "", data)


class _Recorded(Collector):
    """What the SDK's instruments have recorded."""

    def __init__(self, instruments: Collector) -> None:
        self._instruments = instruments

    def collect(self) -> Iterator[Metric]:
        return map(_with_exact_name, self._instruments.collect())


def _scrapes(sources: _Sources, others: Collector) -> WSGIApplication:
    # The SDK's reader would mix up the data of two scrapes at once.
    lock = threading.Lock()

    def application(request: WSGIEnvironment, respond: StartResponse) -> list[bytes]:
        with lock:
            pieces = [piece for readings in sources.read() for piece in text_of(readings)]
            text = b"".join([*pieces, generate_latest(others)])
        headers = [("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)]
        if gzip_accepted(request.get("HTTP_ACCEPT_ENCODING", "")):
            text = gzip.compress(text, compresslevel=1)
            headers.append(("Content-Encoding", "gzip"))
        respond("200 OK", headers)
        return [text]

    return application


def _with_exact_name(family: Metric) -> Metric:
    """GKE's counters lack the `_total` that the client library adds to all but untyped ones."""
    if family.type == "counter" and family.name.startswith("tpu_ac_"):
        family.type = "unknown"
        family.samples = [each._replace(name=family.name) for each in family.samples]
    return family


@asynccontextmanager
async def serving_metrics(
    choices: Sequence[Address],
    sources: Sequence[Source],
    is_ready: Callable[[], bool] = lambda: True,
) -> AsyncIterator[str]:
    """Yields the first address that is free. The SDK's instruments report to the first use.

    `sources` may grow meanwhile. `is_ready` is called from another thread.
    """
    recorded, served, own = CollectorRegistry(), CollectorRegistry(), _Sources(sources)
    served.register(_Recorded(recorded))
    ProcessCollector(registry=served)
    host, server = on_first_free(
        choices,
        "serve metrics",
        lambda host, port: (host, start_http_server(port, host, served)[0]),
    )
    server.set_app(with_health(_scrapes(own, served), is_ready))
    reader = PrometheusMetricReader(
        disable_target_info=True, scope_info_enabled=False, registry=recorded
    )
    provider = MeterProvider([reader, *_otlp_readers(own)], shutdown_on_exit=False)
    metrics.set_meter_provider(provider)
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    try:
        yield joined(host, server.server_port)
    finally:
        # The last export needs the loop. The SDK raises a plain Exception if it runs out of time.
        with suppress(Exception):
            await asyncio.to_thread(provider.shutdown, 1000 * _LAST_EXPORT_SECONDS)
        threading.Thread(target=_close, args=(server,), daemon=True).start()


def _close(server: WSGIServer) -> None:
    """Takes up to half a second, which no exit should wait for."""
    server.shutdown()
    server.server_close()


def _otlp_readers(sources: _Sources) -> Iterator[export.MetricReader]:
    if sends_otlp("METRICS"):
        # Imported late: it would slow the start of every process that doesn't send.
        from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter

        exporter = OTLPMetricExporter(max_export_batch_size=_POINTS_PER_EXPORT)
        yield export.PeriodicExportingMetricReader(exporter, metric_producers=[_Producer(sources)])
