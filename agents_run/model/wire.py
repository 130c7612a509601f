"""Shows the meter the very bytes that an SDK sends and receives, so that it counts them as it counts the proxy's."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import httpx2
from anyio.to_thread import current_default_thread_limiter

from agents_run.loopback import direct_to_loopback
from agents_run.spend.charges import NEVER_SENT, Delivery

T = TypeVar("T")
Admit = Callable[[httpx2.Request], Awaitable[tuple[bytes, Delivery]]]
"""Reserves for a request, and gives the body to send."""
EXCHANGE: ContextVar["Exchange"] = ContextVar("exchange")
"""Where it is not set, nothing can be sent."""

_OF_THE_BODY = ("content-length", "content-encoding")


class Exchange:
    """The traffic of one try. Once that is over nothing more is sent or received, whatever the SDK has left running."""

    def __init__(self, admit: Admit) -> None:
        self.admit = admit
        self.responses: list[httpx2.Response] = []
        self._loop = asyncio.get_running_loop()
        self._for_threads: set[asyncio.Task[Any]] = set()
        self._over = False

    async def __aenter__(self) -> None:
        self._before = EXCHANGE.set(self)

    async def __aexit__(self, *_: object) -> None:
        EXCHANGE.reset(self._before)
        self._over = True
        for task in self._for_threads:
            task.cancel()
        await asyncio.gather(*self._for_threads, return_exceptions=True)
        for response in self.responses:
            await response.aclose()

    def from_thread(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """For an SDK that blocks: runs a step on the event loop, and waits for it."""

        async def step() -> T:
            task, threads = asyncio.current_task(), current_default_thread_limiter()
            if self._over or task is None:
                raise asyncio.CancelledError
            self._for_threads.add(task)
            # Otherwise calls that wait for room in the budget could take every thread from those that hold it.
            threads.total_tokens += 1
            try:
                return await function(*arguments)
            finally:
                threads.total_tokens -= 1
                self._for_threads.discard(task)

        return asyncio.run_coroutine_threadsafe(step(), self._loop).result()


class MeteredClient(httpx2.AsyncClient):
    def __init__(self, url: str | None) -> None:
        timeout = httpx2.Timeout(600, connect=10)
        # Budgets and runners limit the calls at once.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        super().__init__(timeout=timeout, limits=limits, follow_redirects=True, mounts=direct_to_loopback(url))

    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        content, delivery = await EXCHANGE.get().admit(request)
        request = httpx2.Request(
            request.method, request.url, headers=_kept(request.headers), content=content, extensions=request.extensions
        )
        response = await self.deliver(request, delivery, **options)
        if not stream:
            await response.aread()
        return response

    async def deliver(self, request: httpx2.Request, delivery: Delivery, **options: Any) -> httpx2.Response:
        """Sends a request that has been admitted."""
        delivery.billable = True
        try:
            response = await super().send(request, stream=True, **options)
        except NEVER_SENT:
            delivery.billable = False
            raise
        EXCHANGE.get().responses.append(response)
        delivery.answered(response)
        body = _Copied(response, delivery)
        return httpx2.Response(response.status_code, headers=_kept(response.headers), stream=body, request=request)


def _kept(headers: httpx2.Headers) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers.raw if name.decode("latin-1").lower() not in _OF_THE_BODY]


class _Copied(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response, delivery: Delivery) -> None:
        self._response, self._chunks = response, _copied(response, delivery)

    def __aiter__(self) -> AsyncIterator[bytes]:
        """An SDK starts again after a stream's last event, to read what is left. Only then is the connection kept."""
        return self._chunks

    async def aclose(self) -> None:
        await self._response.aclose()


async def _copied(response: httpx2.Response, delivery: Delivery) -> AsyncIterator[bytes]:
    async for chunk in response.aiter_bytes():
        delivery.content += chunk
        yield chunk
