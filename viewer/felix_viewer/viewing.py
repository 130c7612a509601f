"""Who is on a socket, and whether they may still look. The broker decides; the viewer only asks as them."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Protocol

from felix_broker.client.admin import connect_admin
from felix_broker.client.agent import Agent, connect
from felix_broker.client.dicts import RunSummary
from felix_broker.core.errors import Refused
from felix_broker.store.streams import RunAddress
from felix_broker.wire.tokens import read_token
from felix_viewer.feeds import Feed, Feeds

_PATIENCE_S = 10


class Visitor(Protocol):
    @property
    def token(self) -> str:
        """An agent's or an admin's, with its signature verified."""

    @property
    def expires_at_s(self) -> float | None: ...


Authenticate = Callable[[list[str]], Awaitable[Visitor]]
"""Is given the tokens that were presented, and raises `Refused` unless one may view."""


@dataclass(frozen=True)
class Backend:
    authenticate: Authenticate
    nats_url: str
    """The address in a token is never dialled."""
    feeds: Feeds


@dataclass(frozen=True)
class Viewing:
    client: Agent
    feed: Feed
    admitted_at: int
    """The log's end when the broker let this viewer read it. The feed may not have come that far yet."""

    @property
    def actions(self) -> list[str]:
        state = self.feed.snapshots.state
        credential = state.credentials[self.client.identity.credential]
        return list(state.agents[credential.agent].grants) if credential.valid else []

    def check(self) -> None:
        """The feed folds a revocation before anybody is sent it, or anything that follows it."""
        if self.feed.head >= self.admitted_at and "log.read" not in self.actions:
            raise Refused("denied", "This token was revoked, or may no longer read the log. Ask for a new one.")


async def begin_viewing(backend: Backend, parts: AsyncExitStack, token: str, run: str | None) -> Viewing:
    identity = read_token(token)
    if identity.kind == "admin":
        if run is None:
            raise Refused("invalid", "run: an admin token belongs to no run, so name one.")
        async with connect_admin(token, url=backend.nats_url, patience_s=_PATIENCE_S) as admin:
            token = await admin.operator_token(run)
        identity = read_token(token)
    elif run is not None and run.lower() != identity.run:
        raise Refused("denied", f"This token is for run {identity.run}, not for {run!r}.")
    assert identity.run_id is not None
    client = await parts.enter_async_context(connect(token, join=False, url=backend.nats_url, patience_s=_PATIENCE_S))
    offset = (await client.call("log_read", limit=1))["offset"]
    feed = parts.enter_context(backend.feeds.of(RunAddress(identity.tenant, identity.run_id)))
    return Viewing(client, feed, offset)


async def list_runs(backend: Backend, token: str) -> Sequence[RunSummary]:
    if read_token(token).kind == "admin":
        async with connect_admin(token, url=backend.nats_url, patience_s=_PATIENCE_S) as admin:
            return await admin.run_list()
    async with connect(token, join=False, url=backend.nats_url, patience_s=_PATIENCE_S) as client:
        return [await client.run_show()]
