"""The tracer provider of a program that has none. The SDK reads nearly all of the `OTEL_` variables itself."""

import atexit
import hashlib
import os
import sys
import threading
from collections.abc import Collection
from importlib.metadata import entry_points

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from agents_run.runner.tracing.following import TRACE_SEED
from agents_run.runner.tracing.traces import log

FLUSH_S = 3
_QUEUED_SPANS = 16_384


class Exporter:
    """Its provider is never made the global one, or libraries would add spans that hold content."""

    def __init__(self, names: Collection[str], protocol: str) -> None:
        exporters = [_named(name, protocol) for name in names]
        named = OTELResourceDetector().detect().attributes.get("service.name")
        resource = Resource.create({"service.name": named or "felix-agents"})
        self.provider = TracerProvider(resource=resource, id_generator=_Ids(), shutdown_on_exit=False)
        queued = None if os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") else _QUEUED_SPANS
        for exporter in exporters:
            self.provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=queued))
        atexit.register(self.flush)
        self._flush_now = threading.Event()
        # Started now, since Python may refuse a new thread at exit.
        self._flushing = threading.Thread(target=self._shut_down, name="felix-traces", daemon=True)
        self._flushing.start()

    def flush(self) -> None:
        """The SDK's own would wait on a dead collector for as long as its retries last."""
        self._flush_now.set()
        self._flushing.join(FLUSH_S)
        if self._flushing.is_alive():
            log.warning("Warning: the collector did not take the last spans within %d s, so they are lost.", FLUSH_S)

    def _shut_down(self) -> None:
        self._flush_now.wait()
        self.provider.shutdown()


class _Ids(RandomIdGenerator):
    """Every go at a run is in one trace, whichever process makes it."""

    def generate_trace_id(self) -> int:
        return int.from_bytes(hashlib.sha256(TRACE_SEED.get().encode()).digest()[:16])


def _named(name: str, protocol: str) -> SpanExporter:
    if name == "console":
        return ConsoleSpanExporter(out=sys.stderr)
    if name == "otlp" and protocol in ("", "http/protobuf"):
        return OTLPSpanExporter()
    if name == "otlp" and protocol != "grpc":
        raise ValueError(f"the protocol {protocol[:40]!r} is neither http/protobuf nor grpc.")
    for point in entry_points(
        group="opentelemetry_traces_exporter", name="otlp_proto_grpc" if name == "otlp" else name
    ):
        exporter: SpanExporter = point.load()()
        return exporter
    if name == "otlp":
        raise ValueError("use the protocol http/protobuf, or pip install opentelemetry-exporter-otlp-proto-grpc")
    raise ValueError(f"no exporter named {name[:40]!r} is installed. There are otlp, console and none.")
