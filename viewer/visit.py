"""Who is on a socket, and whether they may still look. The broker decides; the gateway only asks as them."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from broker.client.admin import connect_admin
from broker.client.agent import Agent, connect
from broker.core.errors import Refused
from broker.store.streams import RunAddress
from broker.wire.signing import Keys
from broker.wire.tokens import Identity
from viewer.feeds import Feed, Feeds

PATIENCE_S = 10


@dataclass(frozen=True)
class Backend:
    keys: Keys
    nats_url: str
    """Where the gateway reaches NATS. The address in a token is never dialled."""
    feeds: Feeds


@dataclass(frozen=True)
class Visit:
    client: Agent
    feed: Feed
    admitted_at: int
    """The log's end when the broker let this viewer read it. The feed may not have come that far yet."""

    @property
    def actions(self) -> list[str]:
        state = self.feed.pictures.state
        credential = state.credentials[self.client.identity.credential]
        return list(state.agents[credential.agent].grants) if credential.valid else []

    def check(self) -> None:
        """The feed folds a revocation before anybody is sent it, or anything that follows it."""
        if self.feed.head >= self.admitted_at and "log.read" not in self.actions:
            raise Refused("denied", "This token was revoked, or may no longer read the log. Ask for a new one.")


async def begin_visit(backend: Backend, parts: AsyncExitStack, token: str, run: str | None) -> Visit:
    identity = _verify(backend, token)
    if identity.kind == "admin":
        if run is None:
            raise Refused("invalid", "run: an admin token belongs to no run, so name one.")
        async with connect_admin(token, url=backend.nats_url, patience_s=PATIENCE_S) as admin:
            token = await admin.operator_token(run)
        identity = backend.keys.verify(token)
    elif run is not None and run.lower() != identity.run:
        raise Refused("denied", f"This token is for run {identity.run}, not for {run!r}.")
    assert identity.run_id is not None
    client = await parts.enter_async_context(connect(token, join=False, url=backend.nats_url, patience_s=PATIENCE_S))
    offset = (await client.call("log_read", limit=1))["offset"]
    feed = parts.enter_context(backend.feeds.of(RunAddress(identity.tenant, identity.run_id)))
    return Visit(client, feed, offset)


async def list_runs(backend: Backend, token: str) -> list[dict[str, Any]]:
    if _verify(backend, token).kind == "admin":
        async with connect_admin(token, url=backend.nats_url, patience_s=PATIENCE_S) as admin:
            return await admin.run_list()
    async with connect(token, join=False, url=backend.nats_url, patience_s=PATIENCE_S) as client:
        return [await client.run_show()]


def _verify(backend: Backend, token: str) -> Identity:
    identity = backend.keys.verify(token)
    if identity.kind == "invite":
        raise Refused("denied", "An invite cannot view a run. Get an address from `agents-tool view RUN`.")
    return identity
