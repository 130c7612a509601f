"""An admin's commands on receivers: adding, listing, trying and removing them."""

import asyncio
import contextlib
import hashlib
import json
import secrets
import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from felix_broker.core import limits
from felix_broker.core.alerts import News
from felix_broker.core.errors import Refused
from felix_broker.core.names import EVENTS, service_scope
from felix_broker.core.notifying import AboutReceiver, AddReceiver, ListReceivers, NewReceiver, SetReceivers
from felix_broker.core.rules import Answer, present
from felix_broker.core.runs import AboutRun
from felix_broker.core.wording import excerpt
from felix_broker.service import events
from felix_broker.service.notifier import Notifier
from felix_broker.service.registry import Registry
from felix_broker.store.receivers import Receiver, Receivers
from felix_broker.wire.signing import Keys

_HASTEN_S = 2


class Subscribing:
    """Each command takes the tenant, the command's id and its arguments."""

    def __init__(
        self, registry: Registry, receivers: Receivers, notifier: Notifier, keys: Keys, now_ms: Callable[[], int]
    ) -> None:
        self._registry, self._receivers, self._notifier = registry, receivers, notifier
        self._keys, self._now_ms = keys, now_ms

    async def add(self, tenant: str, key: str, command: AddReceiver) -> Answer:
        receiver = self._made(tenant, command.run and self._open_run(tenant, command.run), command, from_manifest=False)
        await self._save(receiver)
        return await self._describe(self._receivers.by_id.get(receiver.id, receiver))

    async def set(self, tenant: str, key: str, command: SetReceivers) -> Answer:
        await self._replace(tenant, self._open_run(tenant, command.run), command.receivers)
        return {}

    async def set_for_service(self, tenant: str, service: str, receivers: Sequence[NewReceiver]) -> None:
        await self._replace(tenant, service_scope(service), receivers)

    async def forget_thread(self, tenant: str, run_id: str) -> None:
        if self._receivers.by_id:
            await self._receivers.clear_run(tenant, run_id, self._now_ms())

    async def _replace(self, tenant: str, run_id: str, receivers: Sequence[NewReceiver]) -> None:
        wanted = [self._made(tenant, run_id, each, from_manifest=True) for each in receivers]
        await self._receivers.catch_up()
        for receiver in self._receivers.of(tenant, run_id):
            if receiver.from_manifest and all(each.id != receiver.id for each in wanted):
                await self._receivers.remove(receiver, self._now_ms())
        for receiver in wanted:
            await self._save(receiver)

    async def list(self, tenant: str, key: str, command: ListReceivers) -> Answer:
        await self._receivers.catch_up()
        if command.run is None:
            found = [each for each in self._receivers.by_id.values() if each.tenant == tenant]
        else:
            run_id = self._registry.find(tenant, command.run).listing.run_id
            found = self._receivers.of(tenant, None) + self._receivers.of(tenant, run_id)
        return {"receivers": [await self._describe(each) for each in sorted(found, key=lambda each: each.since_ms)]}

    async def remove(self, tenant: str, key: str, command: AboutReceiver) -> Answer:
        await self._receivers.catch_up()
        # A repeat of this very command finds it removed.
        if (gone := self._receivers.removed.get(command.receiver)) is None or gone.tenant != tenant:
            await self._receivers.remove(self._find(tenant, command.receiver), self._now_ms())
        return {"id": command.receiver, "removed": True}

    async def test(self, tenant: str, key: str, command: AboutReceiver) -> Answer:
        await self._receivers.catch_up()
        receiver, news = self._find(tenant, command.receiver), News("This is a test from felix-agents.", {}, [])
        event = events.event(f"evt_{secrets.token_hex(8)}", "test", self._now_ms(), tenant, self._run(receiver), news)
        error = await self._notifier.send(receiver, event)
        return {"id": receiver.id, "delivered": error is None, "error": error}

    async def hasten(self, tenant: str, key: str, command: AboutRun) -> Answer:
        """For a program that is about to exit, perhaps taking its machine with it."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_HASTEN_S):
                await self._notifier.hasten(self._registry.find(tenant, command.run).listing.run_id)
        return {}

    def _open_run(self, tenant: str, run: str) -> str:
        handle = self._registry.find(tenant, run)
        if handle.summary["ended"]:
            raise Refused("run_ended", f"Run {run} has ended, so there will be nothing to tell.")
        return handle.listing.run_id

    def _made(self, tenant: str, run_id: str | None, new: NewReceiver, *, from_manifest: bool) -> Receiver:
        if new.url is not None:
            target, what = present(url=new.url, secret=new.secret), new.url
            shown = f"{urlsplit(new.url).scheme}://{urlsplit(new.url).netloc.rpartition('@')[2]}/…"
        elif (opened := self._keys.unseal(new.command or "")) and opened.get("tenant") == tenant:
            target, what = opened, json.dumps([opened["command"], opened["folder"]])
            shown = excerpt(shlex.join(opened["command"]))
        else:
            raise Refused(
                "denied", "A command runs on the broker's machine, so it takes the keys of the broker's home."
            )
        names = [str(name) for name in EVENTS if name in new.events]
        # Adding the same again changes only its settings, and loses nothing that is owed to it.
        digest = hashlib.sha256(json.dumps([tenant, run_id, what, names, from_manifest]).encode()).hexdigest()[:10]
        times = round(new.stalled_after_s * 1000), self._now_ms()
        return Receiver(digest, tenant, run_id, names, *times, shown, self._keys.seal(target), from_manifest)

    async def _save(self, receiver: Receiver) -> None:
        def decide() -> Receiver:
            if known := self._receivers.by_id.get(receiver.id):
                return replace(receiver, since_ms=known.since_ms)
            if len(self._receivers.of(receiver.tenant, receiver.run_id)) >= limits.RECEIVERS:
                whose = "A run" if receiver.run_id else "A tenant"
                raise Refused("too_large", f"{whose} may have at most {limits.RECEIVERS} receivers. Remove one.")
            return receiver

        await self._receivers.save(decide)

    def _find(self, tenant: str, receiver_id: str) -> Receiver:
        if (receiver := self._receivers.by_id.get(receiver_id)) is None or receiver.tenant != tenant:
            raise Refused("not_found", f"There is no receiver {receiver_id!r}. `agents-tool notify list` shows them.")
        return receiver

    def _run(self, receiver: Receiver) -> str | None:
        if receiver.run_id is None:
            return None
        return self._registry.name_of(receiver.run_id) or (receiver.run_id if "_" in receiver.run_id else None)

    async def _describe(self, receiver: Receiver) -> Answer:
        routes = await self._receivers.all_progress(receiver)
        return {
            "id": receiver.id,
            "run": self._run(receiver),
            "to": receiver.shown,
            "events": receiver.events,
            "stalled_after_ms": receiver.stalled_after_ms,
            "from_manifest": receiver.from_manifest,
            "owed": sum(len(each.owed) for each in routes),
            "error": next((each.error for each in reversed(routes) if each.error), None),
        }
