"""The runs that a token reaches: the list of them, and a client on any."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

from felix_broker.client.admin import Admin, connect_admin, runs_and_waiting_threads
from felix_broker.client.agent import Agent, connect
from felix_broker.client.dicts import RunSummary
from felix_broker.core.errors import Refused
from felix_broker.wire.tokens import read_token

_PATIENCE_S = 10


class Visits:
    """For one token. The broker decides what it may do."""

    def __init__(self, token: str, nats_url: str, parts: AsyncExitStack) -> None:
        self.identity = read_token(token)
        self._token, self._url, self._parts = token, nats_url, parts
        self._admin: Admin | None = None
        self._opening = asyncio.Lock()

    async def enter(self, run: str | None, parts: AsyncExitStack) -> Agent:
        """A client on a run, until `parts` closes. A user is there by name, and an admin as its operator."""
        token = self._token
        if self.identity.kind == "admin":
            if run is None:
                raise Refused("invalid", "run: an admin token belongs to no run, so name one.")
            token = await (await self._as_admin()).operator_token(run)
        elif run is not None and run.lower() != self.identity.run:
            raise Refused("denied", f"This token is for run {self.identity.run}, not for {run!r}.")
        return await parts.enter_async_context(connect(token, join=False, url=self._url, patience_s=_PATIENCE_S))

    async def runs(self) -> Sequence[RunSummary]:
        if self.identity.kind == "admin":
            return await runs_and_waiting_threads(await self._as_admin())
        async with AsyncExitStack() as parts:
            return [await (await self.enter(None, parts)).run_show()]

    async def _as_admin(self) -> Admin:
        async with self._opening:
            if self._admin is None:
                opening = connect_admin(self._token, url=self._url, patience_s=_PATIENCE_S)
                self._admin = await self._parts.enter_async_context(opening)
        return self._admin
