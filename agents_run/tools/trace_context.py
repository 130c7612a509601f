"""Lets a tool pass its call's place in a trace on to whatever it calls."""

from collections.abc import Callable
from contextvars import ContextVar

from agents_run.tools.tool import Call

TRACEPARENT_OF = ContextVar[Callable[[Call], str | None]]("traceparent")
"""The runner sets it for each run or turn."""


def traceparent(call: Call) -> str | None:
    """The `traceparent` header for a request that a tool sends. With tracing off it is the caller's own, or None."""
    find = TRACEPARENT_OF.get(None)
    return find(call) if find else None
