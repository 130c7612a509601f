"""One call through the proxy: know the caller, reserve the worst case, relay, then log and settle in one commit."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import NamedTuple

from starlette.requests import Request
from starlette.types import Send

from agents_run.serving.statuses import blaming_the_token
from agents_run.spend.bounds import DEFAULT_OUTPUT_TOKENS, Bounded, bound
from agents_run.spend.charges import charge
from agents_run.spend.meter import Meter
from agents_run.spend.prices import Prices
from agents_run.spend.proxy.conversations import Conversations
from agents_run.spend.proxy.endpoint import Endpoint, body_of
from agents_run.spend.proxy.paths import FREE
from agents_run.spend.proxy.problems import Problem
from agents_run.spend.proxy.relay import CALL_S, Relay
from agents_run.spend.proxy.upstreams import Upstream, http_client
from felix_broker.client.answers import Reservation
from felix_broker.core.errors import Refused, Unavailable

log = logging.getLogger(__name__)

_CAP_VARIABLE = "FELIX_PROXY_MAX_OUTPUT_TOKENS"
_WAIT_FOR_ROOM_S = 30
_CALLS_NOTED = 200
_SETTLE_S = 120


@dataclass
class Account:
    """What is kept for one agent between its calls."""

    meter: Meter
    conversations: Conversations = field(default_factory=Conversations)
    logging: asyncio.Lock = field(default_factory=asyncio.Lock)
    """A call is logged before the one that follows it."""
    users: int = 0


class Caller(NamedTuple):
    account: Account
    task: str | None


Identify = Callable[[Request], AbstractAsyncContextManager[Caller]]


class Proxy(Endpoint):
    def __init__(self, identify: Identify, prices: Callable[[], Prices], owner: str) -> None:
        super().__init__(http_client(), owner)
        self._identify, self._prices = identify, prices
        # Loads the table of prices here, which may be off the loop.
        Prices({}).known("openai", "gpt-4o")

    async def serve(self, provider: str, api: str, request: Request, send: Send) -> None:
        async with self._identify(request) as (account, task), blaming_the_token():
            upstream, raw = Upstream.configured(provider, self.owner), await body_of(request)
            if api == FREE:
                # Nothing is reserved, so nothing else would notice a revoked token.
                if "spend.write" not in (await account.meter.runtime.status())["grants"]:
                    raise Problem(403, f"{account.meter.runtime.name} lacks the grant spend.write.")
                return await self.pass_on(request, Relay(upstream, send), upstream.request(api, request, raw))
            betas = ",".join(request.headers.getlist("anthropic-beta"))
            call = bound(provider, api, raw, self._prices(), betas=betas, default_cap=self._default_cap())
            outgoing = upstream.request(api, request, call.content)
            reserving = account.meter.reserve(
                call, task, timeout_s=CALL_S + _SETTLE_S, wait_s=_WAIT_FOR_ROOM_S, claimed=True
            )
            reservation = await self.while_wanted(request, reserving)
            relay = Relay(upstream, send, hide_usage=call.hide_usage)
            try:
                return await self.pass_on(request, relay, outgoing)
            finally:
                await _log(account, reservation, call, relay)

    def _default_cap(self) -> int:
        given = os.environ.get(_CAP_VARIABLE, "").strip() or str(DEFAULT_OUTPUT_TOKENS)
        if not (given.isdecimal() and len(given) <= 7 and int(given)):
            raise Problem(503, f"The {self.owner}'s {_CAP_VARIABLE} must be a number of tokens, such as 32000.")
        return int(given)


async def _log(account: Account, reservation: Reservation, call: Bounded, relay: Relay) -> None:
    delivery = relay.delivery
    reading = delivery.read(call.api)
    meta = {"via": "proxy", "api": call.api, "status": delivery.status, "priced": call.worst_microusd is not None}
    calls = {"tool_calls": reading.call_lines[:_CALLS_NOTED]} if reading.calls else {}
    # A caller may hang up as soon as it has the last event, which aborts nothing.
    code = "provider_error" if reading.failed else None if reading.counted else relay.code
    facts = charge(call, delivery, reading) | {"meta": {**meta, **calls}, "code": code, "thinking": reading.thinking}
    response = reading.text if delivery.billable else delivery.content.decode(errors="replace")
    try:
        async with account.logging:
            turn = account.conversations.turn(call.body)
            logged = await account.meter.settle(reservation, call, turn.prompt, response, follows=turn.follows, **facts)
            if "texts_dropped" not in logged:
                account.conversations.remember(turn, logged["id"])
    except (Refused, Unavailable) as error:
        name = account.meter.runtime.name
        log.warning("A call by %s was not logged, so its reservation will be charged in full. %s", name, error)
