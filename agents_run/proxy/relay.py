"""Sends one request upstream, and passes the reply on as it comes."""

import asyncio
import json
import re

import httpx2
from starlette.responses import Response
from starlette.types import Send

from agents_run.proxy.problems import Problem
from agents_run.proxy.replies import is_usage_chunk
from agents_run.proxy.upstreams import Upstream, returned_headers
from broker.core import limits

CALL_S = 3_600
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout, httpx2.ProxyError)


class Relay:
    """Its fields say how far the call got, even if `run` was cancelled."""

    def __init__(self, upstream: Upstream, send: Send, *, hide_usage: bool = False) -> None:
        self.billable = False
        self.streamed = False
        self.status: int | None = None
        self.code: str | None = "user_aborted"
        self.content = bytearray()
        self._upstream, self._send, self._hide_usage = upstream, send, hide_usage

    async def run(self, client: httpx2.AsyncClient, request: httpx2.Request) -> None:
        self.billable = True
        try:
            async with asyncio.timeout(CALL_S):
                response = await client.send(request, stream=True)
                try:
                    await self._pass_on(response)
                finally:
                    await response.aclose()
        except (httpx2.HTTPError, TimeoutError) as error:
            self.billable &= not isinstance(error, _NEVER_SENT)
            self.code = "timeout" if isinstance(error, TimeoutError | httpx2.ReadTimeout) else "transport_unavailable"
            what = "broke off its reply" if self.billable else "could not be reached"
            await self._fail(Problem(502, f"The provider {what} ({type(error).__name__}). Try again.", retry=True))

    async def _pass_on(self, response: httpx2.Response) -> None:
        self.status, self.billable = response.status_code, response.is_success
        self.streamed = response.is_success and "text/event-stream" in response.headers.get("content-type", "")
        if not response.is_success:
            self.code = "rate_limited" if self.status == 429 else "provider_error"
        if self.status == 401:
            return await self._fail(self._upstream.key_problem())
        if self.streamed:
            await self._start(self.status, returned_headers(response))
        pending = b""
        async for chunk in response.aiter_bytes():
            self.content += chunk
            if len(self.content) > limits.ARTIFACT_BYTES:
                raise httpx2.ReadError("The reply is too long.")
            if self.streamed:
                # Whole events only, so that an error can follow whatever was sent.
                *events, pending = _EVENT_END.split(pending + chunk)
                if shown := b"".join(each for each in events if not (self._hide_usage and is_usage_chunk(each))):
                    await self._send({"type": "http.response.body", "body": shown, "more_body": True})
        if response.is_success:
            self.code = None
        else:
            self.content = bytearray(self._upstream.masked(bytes(self.content)))
        if self.streamed:
            return await self._end(pending)
        await self._start(self.status, [*returned_headers(response), (b"content-length", b"%d" % len(self.content))])
        return await self._end(bytes(self.content))

    async def _fail(self, problem: Problem) -> None:
        if self.streamed:
            await self._end(f"event: error\ndata: {json.dumps(problem.body(self._upstream.provider))}\n\n".encode())
        else:
            response: Response = problem.response(self._upstream.provider)
            await self._start(response.status_code, response.raw_headers)
            await self._end(bytes(response.body))

    async def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _end(self, body: bytes) -> None:
        await self._send({"type": "http.response.body", "body": body})
