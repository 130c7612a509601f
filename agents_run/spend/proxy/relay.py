"""Sends one request upstream, and passes the reply on as it comes."""

import asyncio
import json
import re

import httpx2
from starlette.responses import Response
from starlette.types import Send

from agents_run.spend.charges import NEVER_SENT, Delivery
from agents_run.spend.proxy.problems import Problem
from agents_run.spend.proxy.upstreams import Upstream, returned_headers
from agents_run.spend.replies import is_usage_chunk
from felix_broker.core import limits

CALL_S = 3_600
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")


class Relay:
    """Its fields say how far the call got, even if `run` was cancelled."""

    def __init__(self, upstream: Upstream, send: Send, *, hide_usage: bool = False) -> None:
        self.delivery = Delivery()
        self.code: str | None = "user_aborted"
        self.headers = httpx2.Headers()
        self._upstream, self._send, self._hide_usage = upstream, send, hide_usage
        self._started = self._ended = False

    async def run(self, client: httpx2.AsyncClient, request: httpx2.Request) -> None:
        self.delivery.billable = True
        try:
            async with asyncio.timeout(CALL_S):
                response = await client.send(request, stream=True)
                try:
                    await self._pass_on(response)
                finally:
                    await response.aclose()
        except (httpx2.HTTPError, TimeoutError) as error:
            self.delivery.billable &= not isinstance(error, NEVER_SENT)
            self.code = "timeout" if isinstance(error, TimeoutError | httpx2.ReadTimeout) else "transport_unavailable"
            what = "broke off its reply" if self.delivery.billable else "could not be reached"
            message = f"{self._upstream.party} {what} ({type(error).__name__}). Try again."
            await self.fail(Problem(502, message, retry=True))

    async def fail(self, problem: Problem) -> None:
        """Ends the reply with this error, in whichever form the caller can still read."""
        if self._ended:
            return
        if self._started:
            await self._end(f"event: error\ndata: {json.dumps(problem.body(self._upstream.provider))}\n\n".encode())
        else:
            response: Response = problem.response(self._upstream.provider)
            await self._start(response.status_code, response.raw_headers)
            await self._end(bytes(response.body))

    async def _pass_on(self, response: httpx2.Response) -> None:
        delivery, status, self.headers = self.delivery, response.status_code, response.headers
        delivery.answered(response)
        if not response.is_success:
            self.code = "rate_limited" if status == 429 else "provider_error"
        if status == 401 and (problem := self._upstream.key_problem()):
            return await self.fail(problem)
        if delivery.streamed:
            await self._start(status, returned_headers(response))
        pending = b""
        async for chunk in response.aiter_bytes():
            delivery.content += chunk
            if len(delivery.content) > limits.ARTIFACT_BYTES:
                raise httpx2.ReadError("The reply is too long.")
            if delivery.streamed:
                # Whole events only, so that an error can follow whatever was sent.
                *events, pending = _EVENT_END.split(pending + chunk)
                if shown := b"".join(each for each in events if not (self._hide_usage and is_usage_chunk(each))):
                    await self._send({"type": "http.response.body", "body": shown, "more_body": True})
        if response.is_success:
            self.code = None
        else:
            delivery.content = bytearray(self._upstream.masked(bytes(delivery.content)))
        if delivery.streamed:
            return await self._end(pending)
        await self._start(status, [*returned_headers(response), (b"content-length", b"%d" % len(delivery.content))])
        return await self._end(bytes(delivery.content))

    async def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        self._started = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _end(self, body: bytes) -> None:
        self._ended = True
        await self._send({"type": "http.response.body", "body": body})
