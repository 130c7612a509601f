"""One call through the proxy: know the caller, reserve the worst case, relay, then log and settle in one commit."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from agents_run.prices import Prices
from agents_run.proxy.accounts import Account, Accounts
from agents_run.proxy.bounds import Bounded, bound
from agents_run.proxy.mount import Issuer
from agents_run.proxy.price_file import PriceFile
from agents_run.proxy.problems import Problem
from agents_run.proxy.relay import CALL_S, Relay
from agents_run.proxy.replies import Usage, read_reply
from agents_run.proxy.upstreams import Upstream
from broker.core import limits
from broker.core.errors import Refused, Unavailable

log = logging.getLogger(__name__)
T = TypeVar("T")

_FREE = "messages/count_tokens"
_PATHS = {
    "anthropic/v1/messages": "messages",
    "anthropic/v1/messages/count_tokens": _FREE,
    "openai/v1/chat/completions": "chat/completions",
    "openai/v1/responses": "responses",
}
_BODY_BYTES = 32 * limits.MIB
_WAIT_FOR_ROOM_S = 30
_SETTLE_S = 120


class Proxy:
    def __init__(self, issuer: Issuer, prices_file: Path) -> None:
        self._accounts, self._prices = Accounts(issuer), PriceFile(prices_file)
        self._http = httpx2.AsyncClient(
            timeout=httpx2.Timeout(600, connect=10), limits=httpx2.Limits(max_connections=None)
        )
        logging.getLogger("httpx2").setLevel(logging.WARNING)
        # Loads the table of prices here, off the broker's loop.
        Prices({}).known("openai", "gpt-4o")

    async def close(self) -> None:
        await self._accounts.close()
        await self._http.aclose()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        provider = request.path_params["path"].partition("/")[0]
        try:
            return await self._serve(provider, request, send)
        except ClientDisconnect:
            return None
        except Refused as refusal:
            problem = Problem.of(refusal)
        except Unavailable as outage:
            problem = Problem(503, str(outage), retry=True)
        except Problem as error:
            problem = error
        return await problem.response(provider)(scope, receive, send)

    async def _serve(self, provider: str, request: Request, send: Send) -> None:
        api = _PATHS.get(request.path_params["path"])
        if api is None or request.method != "POST":
            raise Problem(404, f"The proxy takes only POST to {', '.join(f'/proxy/{path}' for path in _PATHS)}.")
        async with self._accounts.use(_token(request)) as account:
            upstream, raw = Upstream.configured(provider), await _body(request)
            if api == _FREE:
                # Nothing is reserved, so nothing else would notice a revoked token.
                if "spend.write" not in (await account.client.status())["grants"]:
                    raise Problem(403, f"{account.client.name} lacks the grant spend.write.")
                await _while_connected(
                    request, Relay(upstream, send).run(self._http, upstream.request(api, request, raw))
                )
                return
            prices = self._prices.current()
            call = bound(provider, api, raw, ",".join(request.headers.getlist("anthropic-beta")), prices)
            outgoing = upstream.request(api, request, call.content)
            reservation = await _while_connected(request, self._reserve(account, provider, call, prices))
            relay, started = Relay(upstream, send, hide_usage=call.hide_usage), time.monotonic()
            try:
                await _while_connected(request, relay.run(self._http, outgoing))
            finally:
                facts = _outcome(provider, api, call.model, relay, prices)
                await _log(
                    account, reservation, call, facts | {"duration_ms": int((time.monotonic() - started) * 1000)}
                )

    async def _reserve(self, account: Account, provider: str, call: Bounded, prices: Prices) -> int:
        worst = prices.worst_case_microusd(provider, call.model, call.input_tokens, call.output_tokens)
        if worst is None and (await account.client.status())["budget"]["left_microusd"] is not None:
            raise self._prices.missing(call.model)
        reservation = await account.client.spend_reserve(
            worst or 0,
            call.input_tokens + call.output_tokens,
            timeout_s=CALL_S + _SETTLE_S,
            wait_s=_WAIT_FOR_ROOM_S,
            note=f"{provider}:{call.model}",
        )
        return reservation.id


def _outcome(provider: str, api: str, model: str, relay: Relay, prices: Prices) -> dict[str, Any]:
    """The fields of the call's record. Without `microusd` the reservation is charged in full, as an estimate."""
    meta = {"via": "proxy", "api": api, "status": relay.status, "priced": prices.known(provider, model)}
    facts: dict[str, Any] = {"model": f"{provider}:{model}", "meta": meta, "code": relay.code}
    if not relay.billable:
        return facts | {"microusd": 0, "response": relay.content.decode(errors="replace")}
    reading = read_reply(api, bytes(relay.content), streamed=relay.streamed)
    facts["response"] = reading.text
    if reading.usage is not None:
        counts = dict(zip(Usage._fields[:-1], reading.usage, strict=False))
        # A caller may hang up as soon as it has the last event, which aborts nothing.
        facts |= counts | {"microusd": prices.cost_microusd(provider, model, *reading.usage) or 0, "code": None}
    return facts | ({"code": "provider_error"} if reading.failed else {})


async def _log(account: Account, reservation: int, call: Bounded, facts: dict[str, Any]) -> None:
    client = account.client
    try:
        async with account.logging:
            turn = account.threads.turn(call.body)
            try:
                logged = await client.model_call_log(reservation, prompt=turn.prompt, follows=turn.follows, **facts)
                account.threads.remember(turn, logged["id"])
            except Refused as refusal:
                # The agent may be unable to store long texts, but what it spent still counts.
                bare: dict[str, Any] = facts | {"response": "", "meta": facts["meta"] | {"texts_dropped": refusal.code}}
                await client.model_call_log(reservation, prompt="", **bare)
    except (Refused, Unavailable) as error:
        log.warning("A call by %s was not logged, so its reservation will be charged in full. %s", client.name, error)


def _token(request: Request) -> str:
    """A host may fill both headers, and one of them with a key of the user's own."""
    for value in (request.headers.get("x-api-key", ""), request.headers.get("authorization", "").rpartition(" ")[2]):
        if value.count(".") == 2:
            return value.strip()
    raise Problem(401, "The API key must be a Felix token, from `agents-tool agent add`, and not the provider's key.")


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if max(len(body), int(request.headers.get("content-length", 0))) > _BODY_BYTES:
            raise Problem(413, f"A request may have at most {_BODY_BYTES:,} bytes.")
    return bytes(body)


async def _while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancels `work` if the caller hangs up. With the body read, that is all that can still be received."""
    working, leaving = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        leaving.cancel()
        working.cancel()
    with suppress(asyncio.CancelledError):
        return await working
    raise ClientDisconnect
