"""`POST /join`: redeems an invite for the token of one of its agents."""

import dataclasses
import hashlib
import json
import time
from typing import Annotated

from pydantic import Field
from starlette.requests import Request
from starlette.responses import JSONResponse

from broker.client.agent import connect
from broker.core import limits
from broker.core.commands import Command, parse
from broker.core.errors import Refused, Unavailable
from broker.core.roles import OPERATOR
from broker.wire.tokens import expiry_s
from viewer.visit import PATIENCE_S, Backend

_STATUSES = {"denied": 403, "not_found": 404, "run_ended": 409, "too_large": 409, "unavailable": 503}


class Join(Command):
    slot: Annotated[str, Field(min_length=16, max_length=limits.KEY_BYTES)]


async def join(backend: Backend, request: Request) -> JSONResponse:
    try:
        return JSONResponse(await _redeem(backend, request))
    except Unavailable as outage:
        refusal = Refused("unavailable", str(outage))
    except Refused as error:
        refusal = error
    facts = {"code": refusal.code, "message": refusal.message, "details": refusal.details}
    return JSONResponse({"error": facts}, _STATUSES.get(refusal.code, 400))


async def _redeem(backend: Backend, request: Request) -> dict[str, str]:
    token = request.headers.get("authorization", "").removeprefix("Bearer ")
    invite = backend.keys.verify(token)
    if invite.kind != "invite":
        raise Refused("denied", "That is not an invite. Make one with `agents-tool agent invite`.")
    slot = hashlib.sha256(parse(Join, await _body(request)).slot.encode()).hexdigest()
    # An agent's token lasts no longer than the invite that it came from.
    life_s = None if (ends_s := expiry_s(token)) is None else max(ends_s - time.time() - 1, 1)
    operator = dataclasses.replace(invite, kind="agent", credential=OPERATOR, name=OPERATOR)
    as_operator = backend.keys.token(operator, expires_s=2 * PATIENCE_S)
    async with connect(as_operator, join=False, url=backend.nats_url, patience_s=PATIENCE_S) as client:
        return await client.call("invite_redeem", invite=invite.credential, slot=slot, expires_s=life_s)


async def _body(request: Request) -> object:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > limits.INLINE_TEXT_BYTES:
            raise Refused("invalid", f"The body may have at most {limits.INLINE_TEXT_BYTES:,} bytes.")
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        raise Refused("invalid", 'The body must be JSON, as in {"slot": "a random key"}.') from None
