"""Puts on a tenant's audit trail the commands that write nothing there themselves, and those that were refused."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress

from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.rules import Answer
from felix_broker.service.acting import Acting
from felix_broker.service.hosting.hosting import Hosting
from felix_broker.store.log import OutOfRoom
from felix_broker.wire import envelopes, subjects
from felix_broker.wire.link import OUTAGES, Link

BROKER = "broker"
"""The credential under which one broker sends another a note. No token has it."""
NOTE = "audit_note"
NOTED = (
    *("run_delete", "run_import", "run_fork", "run_rebuild", "thread_delete", "schedule_run", "control_restore"),
    *("notify_add", "notify_remove", "runner_token"),
    *("memory_add", "memory_import", "memory_forget", "memory_delete", "memory_attach", "memory_detach"),
)
NOTED_IF_REFUSED = ("policy_push",)
"""Beside whatever is refused for want of a role."""
_FORWARD_S = 2

log = logging.getLogger(__name__)


class Auditing:
    def __init__(self, hosting: Hosting, link: Link, now_ms: Callable[[], int]) -> None:
        self._hosting, self._link, self._now_ms = hosting, link, now_ms
        self._second, self._refusals = 0, dict[str, int]()

    async def note(self, tenant: str, key: str, acting: Acting) -> None:
        """Raises what an outage does, so that the sender repeats its command. Deleting must work on a full disk."""
        try:
            await self._send(tenant, key, acting.described(self._now_ms()))
        except OutOfRoom:
            log.warning("There is no room to note that %s sent %s.", acting.held.name, acting.op)

    async def note_refusal(self, tenant: str, key: str, acting: Acting, refusal: Refused) -> None:
        if (second := self._now_ms() // 1000) != self._second:
            self._second, self._refusals = second, {}
        self._refusals[acting.held.token] = count = self._refusals.get(acting.held.token, 0) + 1
        if count <= limits.REFUSALS_LOGGED_PER_S:
            with suppress(*OUTAGES, OutOfRoom):
                await self._send(tenant, key, acting.described(self._now_ms(), refusal.message[: limits.PREVIEW_CHARS]))

    async def _send(self, tenant: str, key: str, act: Answer) -> None:
        """A tenant with no control run has nobody but the home's owner."""
        if not self._hosting.is_set_up(tenant):
            return
        arguments = {"command": key, "act": act}
        if self._hosting.is_responsible(tenant):
            await self._hosting.carry_out(tenant, key, NOTE, arguments)
            return
        subject, answered = subjects.commands(tenant, None, BROKER), asyncio.Event()
        reply = f"{subjects.inbox(subject)}.{(name := secrets.token_hex(8))}"
        listener = self._link.listen(reply, lambda _, __, data, ___: answered.set() if data else None)
        try:
            request = envelopes.Request(name, NOTE, envelopes.pack(arguments), self._now_ms() + 30_000)
            self._link.send(subject, next(envelopes.pack_requests(None, [request])), reply)
            await asyncio.wait_for(answered.wait(), _FORWARD_S)
        except TimeoutError:
            raise Unavailable(f"The broker that keeps the audit trail of {tenant} does not answer.") from None
        finally:
            self._link.unlisten(listener)
