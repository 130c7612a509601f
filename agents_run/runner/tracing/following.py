"""Keeps a root span open while the work lasts, and reads the log beside the work, which never waits for it."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agents_run.runner.tracing.content import Content
from agents_run.runner.tracing.spans import Spans
from agents_run.runner.tracing.traces import Work, log
from agents_run.tools.trace_context import TRACEPARENT_OF
from felix_broker.core.errors import Refused, Unavailable

TRACE_SEED = ContextVar("trace seed", default="")
"""What a new trace is about, for a provider that makes its id from that."""

_LAST_RECORDS_S = 2
_RETRY_S = 0.5


@asynccontextmanager
async def following(provider: trace.TracerProvider, work: Work) -> AsyncIterator[None]:
    TRACE_SEED.set(f"{work.client.identity.run_id} {work.born_ms} {work.turn}")
    content = Content(work)
    spans = Spans(provider.get_tracer("felix_agents"), work, _parent(work), content)
    TRACEPARENT_OF.set(spans.traceparent)
    attached = context.attach(trace.set_span_in_context(spans.root))
    reader = _Reader(work, spans, content) if spans.root.is_recording() else None
    work.catch_up = reader.catch_up if reader else None
    try:
        yield
    except Refused as refusal:
        work.failure = refusal.code, refusal.message
        raise
    except BaseException as error:
        work.failure = "cancelled" if isinstance(error, asyncio.CancelledError) else type(error).__name__, str(error)
        raise
    finally:
        context.detach(attached)
        try:
            if reader:
                await reader.catch_up()
        finally:
            if reader:
                reader.stop()
            spans.end()


def _parent(work: Work) -> context.Context:
    if work.turn is None and trace.get_current_span().get_span_context().is_valid:
        return context.get_current()
    state = os.environ.get("TRACESTATE", "") if work.turn is None else ""
    carrier = {"traceparent": work.traceparent or "", "tracestate": state}
    return TraceContextTextMapPropagator().extract(carrier, context.Context())


class _Reader:
    def __init__(self, work: Work, spans: Spans, content: Content) -> None:
        self._work, self._spans, self._content = work, spans, content
        self._next_offset = work.first_offset
        self._moved = asyncio.Event()
        self._task = asyncio.create_task(self._read())
        self._task.add_done_callback(lambda _: self._moved.set())

    def stop(self) -> None:
        self._task.cancel()

    async def catch_up(self) -> None:
        """Lets it come to the log's present end, for as long as it makes headway."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_RECORDS_S) as patience:
                last = await self._last_offset()
                while not self._task.done() and (last is None or self._next_offset <= last):
                    self._moved.clear()
                    await self._moved.wait()
                    patience.reschedule(asyncio.get_running_loop().time() + _LAST_RECORDS_S)

    async def _last_offset(self) -> int | None:
        """None once the next turn has shut this one out. The last records may still be on their way."""
        with suppress(Refused, Unavailable):
            if not self._task.done():
                return int((await self._work.client.call("log_read", start=self._next_offset, limit=1))["offset"])
        return None

    async def _read(self) -> None:
        while True:
            try:
                async for record in self._work.client.log(self._next_offset, follow=True):
                    self._spans.add(record, await self._content.of(record))
                    self._next_offset = record["offset"] + 1
                    self._moved.set()
                    if record["kind"] == "turn_ended" and record["task"] == self._work.turn_task:
                        return
                return
            except (Refused, Unavailable) as error:
                if isinstance(error, Refused) and error.code != "rate_limited":
                    return
                await asyncio.sleep(_RETRY_S)
            except Exception:
                log.warning("Warning: the rest of this trace is lost.", exc_info=True)
                return
