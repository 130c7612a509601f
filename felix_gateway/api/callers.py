"""Who may call which part of the API, and the clients through which a request acts for them."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path

from felix_broker.core import limits
from felix_broker.core.names import THREAD_NAME
from felix_gateway.auth import Principal
from felix_gateway.routing import Accepts, AuthenticatedRoute

KEY_ADVICE = "Send `Authorization: Bearer KEY`, with a key from `agents-tool key create NAME`."
ADMIN_ADVICE = "Send `Authorization: Bearer TOKEN`, with a user's token, or one from `agents-tool admin-token`."

Caller = Annotated[Principal, Depends(Accepts(("key", "admin"), KEY_ADVICE, limits.TURN_BYTES))]
AnAdmin = Annotated[Principal, Depends(Accepts(("admin",), ADMIN_ADVICE))]
NameInPath = Annotated[str, Path(pattern=r"^[a-zA-Z0-9_-]+$", max_length=limits.NAME_CHARS)]
ThreadInPath = Annotated[str, Path(pattern=THREAD_NAME, description="The thread's run, as `x-felix-run` gives it.")]
TurnInPath = Annotated[int, Path(ge=1, le=limits.TURNS_PER_THREAD)]


def new_router(prefix: str, tag: str) -> APIRouter:
    return APIRouter(
        prefix=prefix, tags=[tag], route_class=AuthenticatedRoute, generate_unique_id_function=lambda route: route.name
    )
