"""A proxy on loopback for the commands of one process. Each claim has a key of its own, which ends with it."""

import asyncio
import json
import secrets
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from starlette.requests import Request
from starlette.types import Send

from agents_run.serving.requests import tokens_in
from agents_run.serving.server import serving
from agents_run.spend.meter import Meter
from agents_run.spend.prices import Prices
from agents_run.spend.proxy.app import Account, Caller, Proxy
from agents_run.spend.proxy.endpoint import TASK_HEADER, Endpoint, body_of
from agents_run.spend.proxy.problems import BUDGET_HEADER, Problem
from agents_run.spend.proxy.relay import Relay
from agents_run.spend.proxy.upstreams import Upstream, http_client
from agents_run.worker.attempts import AttemptError, BudgetOut
from felix_broker.client.agent import Agent, client_context, gateway_url
from felix_broker.client.masking import CLAIM_KEY_PREFIX, PROVIDER_KEYS
from felix_broker.core.errors import Refused

_LOGGED_S = 10
# Each of these would take a program around the proxy, or give it a key.
_WITHHELD = (*PROVIDER_KEYS, "CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")


@dataclass
class ClaimKey:
    """One claim's right to call the proxy."""

    key: str
    url: str
    payer: Agent
    task: str
    budget_out: BudgetOut | None = None
    """The latest refusal that a raise would mend."""
    unpriced: Refused | None = None
    """The latest that a price would mend."""
    calls: set[asyncio.Future[None]] = field(default_factory=set)

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or 0

    def cause_of(self, failure: AttemptError) -> Exception:
        """A program that is refused a call only fails. This says why."""
        failure.general = self.unpriced
        return self.budget_out or failure

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        kept = {
            name: value for name, value in inherited.items() if name not in _WITHHELD and "FELIX_PROXY_" not in name
        }
        direct = ",".join(filter(None, [kept.get("no_proxy") or kept.get("NO_PROXY"), "127.0.0.1"]))
        return kept | {
            **dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY"), self.key),
            **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{self.url}/proxy/openai/v1"),
            "ANTHROPIC_BASE_URL": f"{self.url}/proxy/anthropic",
            **dict.fromkeys(("no_proxy", "NO_PROXY"), direct),
        }


class ClaimKeys:
    def __init__(self, url: str) -> None:
        self._url = url
        self._claim_keys: dict[str, ClaimKey] = {}

    @asynccontextmanager
    async def issue(self, payer: Agent, task: str) -> AsyncIterator[ClaimKey]:
        """Leaving waits for the claim's last call to be logged, so that its cost comes before its result."""
        key = CLAIM_KEY_PREFIX + secrets.token_hex(16)
        issued = self._claim_keys[key] = ClaimKey(key, self._url, payer, task)
        try:
            yield issued
        finally:
            del self._claim_keys[key]
            if issued.calls:
                await asyncio.wait(issued.calls, timeout=_LOGGED_S)

    @asynccontextmanager
    async def presented(self, request: Request) -> AsyncIterator[ClaimKey]:
        found = next(filter(None, map(self._claim_keys.get, tokens_in(request, api_key=True))), None)
        if found is None:
            raise Problem(401, "The API key must be the one in this command's environment. It ends with its task.")
        found.calls.add(ended := asyncio.Future[None]())
        try:
            yield found
        finally:
            found.calls.discard(ended)
            ended.set_result(None)


@asynccontextmanager
async def runners_proxy(prices: Prices) -> AsyncIterator[ClaimKeys]:
    """Calls the providers with this process's keys. A key's `payer` is connected with its runtime token."""
    accounts: dict[str, Account] = {}

    @asynccontextmanager
    async def identify(request: Request) -> AsyncIterator[Caller]:
        async with claim_keys.presented(request) as issued:
            account = accounts.get(issued.payer.name) or Account(Meter(issued.payer))
            try:
                yield Caller(accounts.setdefault(issued.payer.name, account), issued.task)
            except Refused as refusal:
                issued.budget_out = BudgetOut.of(refusal) or issued.budget_out
                issued.unpriced = refusal if refusal.details.get("unpriced") else issued.unpriced
                raise

    with _listener() as listener:
        claim_keys = ClaimKeys(_url(listener))
        async with _served(await asyncio.to_thread(Proxy, identify, lambda: prices, "runner"), listener):
            yield claim_keys


@asynccontextmanager
async def relay_to_gateway(token: str) -> AsyncIterator[ClaimKeys]:
    """For a worker that has no runtime token. A key's `payer` is connected with its agent's."""
    with _listener() as listener:
        claim_keys = ClaimKeys(_url(listener))
        async with _served(_Forwarder(claim_keys, token), listener):
            yield claim_keys


class _Gateway(Upstream):
    party = "The broker's gateway"

    def key_problem(self) -> None:
        """Its own words are safe to pass on."""


class _Forwarder(Endpoint):
    def __init__(self, claim_keys: ClaimKeys, token: str) -> None:
        self._claim_keys, self._url = claim_keys, gateway_url(token)
        super().__init__(http_client(self._url, verify=client_context(token)), "worker")

    async def serve(self, provider: str, api: str, request: Request, send: Send) -> None:
        async with self._claim_keys.presented(request) as issued:
            gateway = _Gateway(provider, f"{self._url}/proxy/{provider}/v1", issued.payer.token, self.owner)
            outgoing, relay = gateway.request(api, request, await body_of(request)), Relay(gateway, send)
            outgoing.headers[TASK_HEADER] = quote(issued.task)
            try:
                await self.pass_on(request, relay, outgoing)
            finally:
                if refused := relay.headers.get(BUDGET_HEADER):
                    issued.budget_out = BudgetOut(**json.loads(refused))


def _listener() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)


def _url(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


@asynccontextmanager
async def _served(endpoint: Endpoint, listener: socket.socket) -> AsyncIterator[None]:
    try:
        async with serving(endpoint, listener, ws="none"):
            try:
                yield
            finally:
                await endpoint.stop()
    finally:
        await endpoint.close()
