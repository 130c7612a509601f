"""The client for an admin token, which creates, lists and deletes a tenant's runs."""

import io
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO

from broker.client.channel import Answer
from broker.client.connection import PATIENCE_S, Connection
from broker.core import limits
from broker.core.errors import Unavailable

_WHOLE_LOG_S = 3_600
_PIECE_BYTES = 256 * limits.KIB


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

    async def run_import(self, run: str, export: IO[bytes]) -> Answer:
        """Makes a new run from what `agents-tool run export` wrote. Returns `run_id` and `run_show`'s fields."""
        about = {"run": run, "upload": secrets.token_hex(8)}
        size, offset = export.seek(0, io.SEEK_END), export.seek(0)
        while True:
            data = export.read(_PIECE_BYTES)
            await self.call("import_put", **about, size=size, offset=offset, data=data)
            offset += len(data)
            if len(data) < _PIECE_BYTES:
                return await self._channel.call("run_import", about, patience_s=_WHOLE_LOG_S)

    async def export_commits(self, run: str) -> AsyncIterator[bytes]:
        """The log's commits as they are stored, up to the one that is last when this begins."""
        page = await self.call("export_commits", run=run)
        count, sent = page["count"], 0
        while page["commits"]:
            for data in page["commits"]:
                yield data
                if (sent := sent + 1) == count:
                    return
            page = await self.call("export_commits", run=run, start=sent + 1)
        raise Unavailable(f"The log of {run} ends early. `agents-tool run verify` says what is wrong with it.")

    async def export_artifact(self, run: str, ref: str, size: int) -> AsyncIterator[bytes]:
        """An artifact in pieces. `size` is the `bytes` of its `artifact_stored` record."""
        offset = 0
        while offset < size and (data := (await self.call("export_artifact", run=run, ref=ref, offset=offset))["data"]):
            offset += len(data)
            yield data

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
