"""The proxy's HTTP side, wherever it is served: its paths, its errors, and calls that are hung up on or stopped."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from agents_run.serving.requests import limited
from agents_run.spend.proxy.paths import api_of
from agents_run.spend.proxy.problems import Problem, provider_in
from agents_run.spend.proxy.relay import Relay
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable

log = logging.getLogger(__name__)
T = TypeVar("T")

TASK_HEADER = "x-felix-task"
_BODY_BYTES = 32 * limits.MIB
_STOP_S = 5


class Endpoint:
    """An ASGI app. A subclass says in `serve` what becomes of a call."""

    def __init__(self, http: httpx2.AsyncClient, owner: str) -> None:
        self.owner = owner
        self._http = http
        self._stopping = asyncio.Event()
        self._calls: set[asyncio.Task[Any]] = set()
        logging.getLogger("httpx2").setLevel(logging.WARNING)

    async def serve(self, provider: str, api: str, request: Request, send: Send) -> None:
        raise NotImplementedError

    async def stop(self) -> None:
        """Ends the calls that are under way, and waits until they are logged. The broker must still be there."""
        self._stopping.set()
        if self._calls:
            await asyncio.wait(self._calls, timeout=_STOP_S)

    async def close(self) -> None:
        await self._http.aclose()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, call = Request(scope, receive), asyncio.current_task()
        provider = provider_in(scope["path"])
        assert call is not None
        self._calls.add(call)
        try:
            return await self.serve(provider, api_of(request), request, send)
        except ClientDisconnect:
            return None
        except (Refused, Unavailable, Problem) as error:
            problem = Problem.of(error)
        except Exception:
            log.exception("The proxy failed on a call to %s", provider)
            problem = Problem(500, f"The proxy failed on this call. The {self.owner}'s log has the cause.")
        finally:
            self._calls.discard(call)
        return await problem.response(provider)(scope, receive, send)

    async def pass_on(self, request: Request, relay: Relay, outgoing: httpx2.Request) -> None:
        try:
            await self.while_wanted(request, relay.run(self._http, outgoing))
        except Problem as stopping:
            relay.code = "interrupted"
            await relay.fail(stopping)

    async def while_wanted(self, request: Request, work: Coroutine[Any, Any, T]) -> T:
        """Cancels `work` at a stop, or if the caller hangs up. With the body read, that is all that can be received."""
        working = asyncio.create_task(work)
        ends = [asyncio.ensure_future(request.receive()), asyncio.ensure_future(self._stopping.wait())]
        try:
            await asyncio.wait([working, *ends], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (working, *ends):
                task.cancel()
        with suppress(asyncio.CancelledError):
            return await working
        if self._stopping.is_set():
            message = (
                f"The {self.owner} is stopping. What this call used is charged as an estimate, and no more is held."
            )
            raise Problem(503, f"{message} Try again once it is back.", retry=True)
        raise ClientDisconnect


async def body_of(request: Request) -> bytes:
    return await limited(request, _BODY_BYTES).body()
