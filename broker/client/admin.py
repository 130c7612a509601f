"""The client for an admin token, which creates, lists and deletes a tenant's runs."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from broker.client.channel import Answer
from broker.client.connection import PATIENCE_S, Connection

_WHOLE_LOG_S = 3_600


class Admin(Connection):
    async def run_create(
        self,
        run: str,
        *,
        goal: str | None = None,
        ttl_s: float | None = None,
        rate: int | None = None,
        budget_microusd: int | None = None,
        budget_tokens: int | None = None,
    ) -> Answer:
        """Returns `run` and `run_id`. A `rate` of 0 lifts the rate limit."""
        budget = {"budget_microusd": budget_microusd, "budget_tokens": budget_tokens}
        return await self.call("run_create", run=run, goal=goal, ttl_s=ttl_s, rate=rate, **budget)

    async def run_list(self) -> list[Answer]:
        """Each run as `run_show` describes it, oldest first."""
        return list((await self.call("run_list"))["runs"])

    async def run_delete(self, run: str) -> Answer:
        """Removes a run with its log, views and artifacts."""
        return await self.call("run_delete", run=run)

    async def run_verify(self, run: str) -> Answer:
        """Checks the log's hash chain, the promises and the views. Returns `ok`, `offset` and `problems`."""
        return await self._channel.call("run_verify", {"run": run}, patience_s=_WHOLE_LOG_S)

    async def run_rebuild(self, run: str) -> Answer:
        """Makes the run's views again from its log, and then verifies it."""
        return await self._channel.call("run_rebuild", {"run": run}, patience_s=_WHOLE_LOG_S)

    async def run_views(self, run: str, *, expires_s: float | None = None) -> Answer:
        """A credential with which a stock NATS client can read and watch this run's views, and do nothing else.

        Returns `token`, `creds` (the same as a file's text), `url`, `inbox_prefix`, `api_prefix`, `run`, `run_id`,
        `buckets` by view, `messages_stream` and `messages_subject`.
        """
        return await self.call("run_views", run=run, expires_s=expires_s)

    async def operator_token(self, run: str, *, expires_s: float | None = None) -> str:
        """A token for the run's built-in operator."""
        return str((await self.call("run_open", run=run, expires_s=expires_s))["token"])


@asynccontextmanager
async def connect_admin(token: str, *, url: str | None = None, patience_s: float = PATIENCE_S) -> AsyncIterator[Admin]:
    admin = Admin(token, url=url, patience_s=patience_s)
    try:
        await admin.open()
        yield admin
    finally:
        await admin.close()
