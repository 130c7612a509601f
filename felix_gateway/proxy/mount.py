"""`/proxy`: finds who pays for a call, and passes its ASGI messages to and from the proxy's process."""

import asyncio
from contextlib import closing, suppress
from pathlib import Path

from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from agents_run.serving import pipes
from agents_run.serving.requests import tokens_in
from agents_run.spend.proxy.paths import api_of
from agents_run.spend.proxy.problems import Problem, provider_in
from felix_broker.core.errors import Refused, Unavailable
from felix_gateway.auth import authenticate
from felix_gateway.backend import Backend
from felix_gateway.proxy.process import ProxyProcess

_PASSED_ON = ("type", "method", "path", "query_string", "headers")
_PAYERS_KEPT = 4_096
_ADVICE = "The API key must be an invite or a token from `agents-tool agent add`, not the provider's key."


class ProxyMount:
    def __init__(self, backend: Backend, prices_file: Path) -> None:
        self.route = Route("/proxy/{path:path}", self)
        self._backend, self._process = backend, ProxyProcess(backend.nats_url, prices_file)
        self._runtime_tokens: dict[str, str] = {}
        """By the token that was presented, in order of use. The broker checks one afresh at every reservation."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            api_of(request := Request(scope))
            presented = await self._payer(request)
            call = {name: scope[name] for name in _PASSED_ON} | {"runtime_token": self._runtime_tokens[presented]}
            if await self._pass_on(call, receive, send) == 401:
                # An invite outlives its agent's credentials, if those are rotated.
                self._runtime_tokens.pop(presented, None)
        except (Refused, Unavailable, Problem) as error:
            await Problem.of(error).response(provider_in(scope["path"]))(scope, receive, send)

    async def stop(self) -> None:
        await self._process.stop()

    async def _payer(self, request: Request) -> str:
        payer = await authenticate(self._backend, tokens_in(request, api_key=True), ("agent", "invite"), _ADVICE)
        tokens = self._runtime_tokens
        minted = tokens.get(payer.token) or await self._backend.runtime_token(payer)
        tokens[payer.token] = tokens.pop(payer.token, minted)
        if len(tokens) > _PAYERS_KEPT:
            del tokens[next(iter(tokens))]
        return payer.token

    async def _pass_on(self, call: pipes.Message, receive: Receive, send: Send) -> int | None:
        """Gives the answer's status. An answer that the process leaves unfinished is broken off."""
        reader, writer = await self._process.connect()
        status = None
        with closing(writer), suppress(ConnectionError):
            writer.write(pipes.pack(call))
            asking = asyncio.create_task(_ask(receive, writer))
            try:
                async for message in pipes.messages(reader):
                    status = message.get("status", status)
                    await send(message)
                    if message["type"] == "http.response.body" and not message.get("more_body"):
                        break
            finally:
                asking.cancel()
        if status is None:
            raise Problem(502, "The proxy's process has ended. The broker's log has the cause. Try again.", retry=True)
        return int(status)


async def _ask(receive: Receive, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(ConnectionError):
        while (message := await receive())["type"] == "http.request" and not writer.is_closing():
            writer.write(pipes.pack(message))
            await writer.drain()
