"""Who is on a socket, and whether they may still look. The broker decides; the viewer only asks as them."""

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any, Protocol

from felix_broker.client.agent import Agent
from felix_broker.core import people
from felix_broker.core.errors import Refused
from felix_broker.store.streams import RunAddress
from felix_broker.wire.tokens import Identity
from felix_viewer.feeds import Feed, Feeds
from felix_viewer.visits import Visits


class Visitor(Protocol):
    @property
    def token(self) -> str:
        """An agent's or an admin's, with its signature verified."""

    @property
    def expires_at_s(self) -> float | None: ...


Authenticate = Callable[[list[str]], Awaitable[Visitor]]
"""Is given the tokens that were presented, and raises `Refused` unless one may view."""
UntilRevoked = Callable[[Identity], Coroutine[Any, Any, None]]
"""Raises `Refused` once the tenant has revoked that token."""


@dataclass(frozen=True)
class Backend:
    authenticate: Authenticate
    until_revoked: UntilRevoked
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
        credential, agent = people.sender(self.feed.snapshots.state, self.client.identity.credential)
        return list(agent.grants) if credential.valid else []

    def check(self) -> None:
        """The feed folds a revocation before anybody is sent it, or anything that follows it."""
        if self.feed.head >= self.admitted_at and "log.read" not in self.actions:
            raise Refused("denied", "This token was revoked, or may no longer read the log. Ask for a new one.")


async def begin_viewing(
    feeds: Feeds, visits: Visits, parts: AsyncExitStack, run: str | None, run_id: str | None
) -> Viewing:
    """`run_id` is that of the run which had this name when the viewer last looked."""
    client = await visits.enter(run, parts)
    identity = client.identity
    assert identity.run_id is not None
    if run_id not in (None, identity.run_id):
        raise Refused("conflict", f"The run that this was showing was deleted. Another is now called {identity.run}.")
    offset = (await client.call("log_read", limit=1))["offset"]
    return Viewing(client, parts.enter_context(feeds.of(RunAddress(identity.tenant, identity.run_id))), offset)
