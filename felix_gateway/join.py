"""`POST /join`: redeems an invite for the token of one of its agents."""

import hashlib
from typing import Annotated, Any

from fastapi import APIRouter, Depends
from pydantic import Field

from felix_broker.core import limits
from felix_gateway.auth import Principal
from felix_gateway.routing import Accepts, AuthenticatedRoute, JsonBody, TheBackend

router = APIRouter(route_class=AuthenticatedRoute)

_ADVICE = "Send `Authorization: Bearer INVITE`, with an invite from `agents-tool agent invite`."
_INVITES = Accepts(("invite",), _ADVICE, limits.INLINE_TEXT_BYTES)


class Join(JsonBody):
    slot: Annotated[str, Field(min_length=16, max_length=limits.KEY_BYTES)]


@router.post("/join")
async def join(invite: Annotated[Principal, Depends(_INVITES)], body: Join, backend: TheBackend) -> dict[str, Any]:
    return await backend.redeem(invite, hashlib.sha256(body.slot.encode()).hexdigest())
