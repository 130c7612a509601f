"""Reads a list that the broker gives a page at a time."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from felix_broker.client.answers import Page

T = TypeVar("T")


async def gather(fetch: Callable[[Any], Awaitable[Page[T]]], limit: int | None = None) -> list[T]:
    """`fetch` takes a cursor, which is None for the first page."""
    page = await fetch(None)
    items = list(page)
    while page.cursor is not None and (limit is None or len(items) < limit):
        page = await fetch(page.cursor)
        items += page
    return items[:limit]
