"""The client for an admin token, which creates, lists and deletes a tenant's runs."""

from __future__ import annotations

import asyncio
import io
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import IO, cast

from felix_broker.client import typed
from felix_broker.client.connection import PATIENCE_S, A
from felix_broker.client.evals import EvalMethods
from felix_broker.client.memory import SpaceMethods
from felix_broker.client.people import PeopleMethods
from felix_broker.client.services import ServiceMethods
from felix_broker.core import limits
from felix_broker.core.errors import Unavailable

_WHOLE_LOG_S = 3_600
_PIECE_BYTES = 256 * limits.KIB


class Admin(ServiceMethods, SpaceMethods, EvalMethods, PeopleMethods):
    async def run_create(
        self,
        run: str,
        *,
        goal: str | None = None,
        ttl_s: float | None = None,
        rate: int | None = None,
        budget_microusd: int | None = None,
        budget_tokens: int | None = None,
    ) -> typed.NewRun:
        """A `rate` of 0 lifts the rate limit."""
        budget = {"budget_microusd": budget_microusd, "budget_tokens": budget_tokens}
        return await self._ask("run_create", run=run, goal=goal, ttl_s=ttl_s, rate=rate, **budget)

    async def run_list(self, *, stalled_after_s: float | None = None) -> list[typed.RunListing]:
        """Each run as `run_show` describes it, with the `attention` that it needs, oldest first."""
        return list((await self.call("run_list", stalled_after_s=stalled_after_s))["runs"])

    async def run_delete(self, run: str) -> typed.RunDeletion:
        """Removes a run with its log, views and artifacts."""
        return await self._ask("run_delete", run=run)

    async def run_verify(self, run: str) -> typed.Verification:
        """Checks the log's hash chain, the promises and the views."""
        return await self._ask_patiently("run_verify", run=run)

    async def run_rebuild(self, run: str) -> typed.Verification:
        """Makes the run's views again from its log, and then verifies it."""
        return await self._ask_patiently("run_rebuild", run=run)

    async def run_import(self, run: str, export: IO[bytes]) -> typed.RunListing:
        """Makes a new run from what `agents-tool run export` wrote."""
        about = {"run": run, "upload": secrets.token_hex(8)}
        size, offset = export.seek(0, io.SEEK_END), export.seek(0)
        while True:
            data = export.read(_PIECE_BYTES)
            await self.call("import_put", **about, size=size, offset=offset, data=data)
            offset += len(data)
            if len(data) < _PIECE_BYTES:
                return await self._ask_patiently("run_import", **about)

    async def run_fork(self, run: str, at: int, name: str) -> typed.RunListing:
        """Makes the run `name` of this one's log, up to the end of the command at offset `at`. It starts no agent."""
        return await self._ask_patiently("run_fork", run=run, at=at, name=name)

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

    async def run_views(self, run: str, *, expires_s: float | None = None) -> typed.ViewsCredential:
        """A credential with which a stock NATS client can read and watch this run's views, and do nothing else."""
        return await self._ask("run_views", run=run, expires_s=expires_s)

    async def operator_token(self, run: str, *, expires_s: float | None = None) -> str:
        """A token for one run: a user's under their own name and role, and else the built-in operator's.

        It expires and is revoked with this client's own.
        """
        return str((await self.call("run_open", run=run, expires_s=expires_s))["token"])

    async def notify_add(
        self,
        url: str,
        *,
        run: str | None = None,
        secret: str | None = None,
        events: Sequence[str] | None = None,
        stalled_after_s: float | None = None,
    ) -> typed.Receiver:
        """Has the broker post the events of one run, or of all the tenant's, to a webhook. `secret` signs them."""
        return await self._ask(
            "notify_add", url=url, run=run, secret=secret, events=events, stalled_after_s=stalled_after_s
        )

    async def notify_list(self, run: str | None = None) -> list[typed.Receiver]:
        """The tenant's receivers, or those that are told of one run."""
        return list((await self.call("notify_list", run=run))["receivers"])

    async def notify_test(self, receiver: str) -> typed.ReceiverTest:
        """Sends one event named `test`, and says what came of it."""
        return await self._ask_patiently("notify_test", receiver=receiver)

    async def notify_remove(self, receiver: str) -> typed.ReceiverRemoval:
        return await self._ask("notify_remove", receiver=receiver)

    async def _ask_patiently(self, op: str, **arguments: str | int) -> A:
        return cast(A, await self._channel.call(op, arguments, patience_s=_WHOLE_LOG_S))


@asynccontextmanager
async def connect_admin(token: str, *, url: str | None = None, patience_s: float = PATIENCE_S) -> AsyncIterator[Admin]:
    admin = Admin(token, url=url, patience_s=patience_s)
    try:
        await admin.open()
        yield admin
    finally:
        await admin.close()


async def runs_and_waiting_threads(admin: Admin) -> list[typed.RunListing]:
    """All that may need a person. A thread is there only while a call in it waits for approval."""
    runs, threads = await asyncio.gather(admin.run_list(), admin.call("thread_waiting"))
    return runs + list(threads["runs"])
