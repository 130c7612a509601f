"""An OTLP/HTTP receiver on loopback, which decodes the protobuf that it is sent."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Collector:
    """While `answering` is clear, it takes requests and answers none."""

    def __init__(self):
        self.bodies, self.headers, self.answering = [], [], threading.Event()
        self.answering.set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.collector = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def spans(self, trace=None, name=""):
        """In the order of their starts, those whose names begin with `name`."""
        found = [
            SimpleNamespace(
                name=span.name,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                start=span.start_time_unix_nano,
                end=span.end_time_unix_nano,
                failed=span.status.code == span.status.STATUS_CODE_ERROR,
                why=span.status.message,
                has=_plain(span.attributes),
                events=[(each.name, _plain(each.attributes)) for each in span.events],
                resource=_plain(group.resource.attributes),
            )
            for body in list(self.bodies)
            for group in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]
        wanted = (each for each in found if trace in (None, each.trace) and each.name.startswith(name))
        return sorted(wanted, key=lambda each: each.start)


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        collector = self.server.collector
        if self.path != "/v1/traces":
            return self.send_error(404)
        collector.headers.append(self.headers)
        collector.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        collector.answering.wait(100)
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()
        return None

    def log_message(self, *_):
        pass
