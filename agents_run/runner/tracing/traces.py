"""Whether a run or a turn is traced. With tracing off, nothing of OpenTelemetry is imported."""

import functools
import logging
import os
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agents_run.manifest.schema import Manifest
from agents_run.tools.trace_context import TRACEPARENT_OF
from felix_broker.client.agent import Agent
from felix_broker.core.requests import TRACEPARENT

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from agents_run.runner.tracing.exporting import Exporter

log = logging.getLogger(__name__)
"""Unlike the runner's, it is heard in a program that has not set up logging."""

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


@dataclass
class Work:
    """One go at a run, or one runner's part in a turn. Its owner fills in how it ended."""

    name: str
    manifest: Manifest
    client: Agent
    """It may read the log."""
    first_offset: int
    input: str
    is_resumed: bool = False
    turn: int | None = None
    turn_task: str | None = None
    born_ms: int = 0
    """Tells a thread from a deleted one that had its id."""
    traceparent: str | None = None
    """A turn's caller's. A run's comes from the program that starts it."""
    output: str | None = None
    failure: tuple[str, str] | None = None
    """A code and a message."""
    outcome: str | None = None
    """A turn's."""
    catch_up: Callable[[], Awaitable[None]] | None = None

    async def end_turn(self, result: str, code: str | None, is_question: bool) -> None:
        """Before the broker is told, since the thread's next turn then shuts this one out of the log."""
        self.output, self.failure = result, (code, result) if code else None
        self.outcome = "failed" if code else "question" if is_question else "done"
        if self.catch_up:
            await self.catch_up()


@asynccontextmanager
async def traced(work: Work) -> AsyncIterator[None]:
    inherited = os.environ.get("TRACEPARENT", "").strip().lower()
    if work.turn is None and re.fullmatch(TRACEPARENT, inherited):
        work.traceparent = inherited
    before = TRACEPARENT_OF.set(lambda call: work.traceparent)
    try:
        if provider := tracer_provider():
            from agents_run.runner.tracing.following import following
        async with following(provider, work) if provider else nullcontext():
            yield
    finally:
        TRACEPARENT_OF.reset(before)


def tracer_provider() -> "TracerProvider | None":
    """The program's own, or else ours if the environment asks for one."""
    if _setting("OTEL_SDK_DISABLED") == "true":
        return None
    # A program that has set a provider has imported this.
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry import trace

        if not isinstance(own := trace.get_tracer_provider(), trace.ProxyTracerProvider):
            return None if isinstance(own, trace.NoOpTracerProvider) else own
    exporter = _exporter()
    return exporter.provider if exporter else None


def flush() -> None:
    """For a process that ends without running its exit handlers."""
    if _exporter.cache_info().currsize and (exporter := _exporter()):
        exporter.flush()


@functools.cache
def _exporter() -> "Exporter | None":
    """A mistake here is only a warning: such variables are often set for every program on a machine."""
    named = _setting("OTEL_TRACES_EXPORTER") or ("otlp" if any(map(_setting, _ENDPOINTS)) else "")
    if not (names := {each.strip() for each in named.split(",")} - {"", "none"}):
        return None
    try:
        from agents_run.runner.tracing.exporting import Exporter

        return Exporter(
            names, _setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or _setting("OTEL_EXPORTER_OTLP_PROTOCOL")
        )
    except ImportError:
        log.warning("Warning: no traces are sent. They need an extra: pip install 'felix-agents[otel]'")
    except Exception as error:
        log.warning("Warning: no traces are sent. Check the OTEL_ variables: %s", error)
    return None


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
