"""Commands on a tenant and on its runs as a whole. Each passes `_guarded`, which holds it to its sender's role."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from felix_broker.core import attention, limits, notifying, users
from felix_broker.core.agents import Expiry
from felix_broker.core.commands import Command, parse
from felix_broker.core.errors import Refused
from felix_broker.core.names import is_thread, suggest
from felix_broker.core.passes import read_pass
from felix_broker.core.rules import Answer
from felix_broker.core.runs import AboutRun, CreateRun
from felix_broker.service import acting
from felix_broker.service.auditing import BROKER, NOTE, NOTED, NOTED_IF_REFUSED, Auditing
from felix_broker.service.export_import import ExportArtifact, ExportCommits, Exports, FinishImport, Imports, PutImport
from felix_broker.service.forking import ForkRun, Forks
from felix_broker.service.hosting.hosting import COMMANDS, ON_THREADS, Hosting
from felix_broker.service.memory.children import IndexFault
from felix_broker.service.memory.commands import MemoryCommands
from felix_broker.service.outbox import Outbox, open_envelope
from felix_broker.service.registry import Registry
from felix_broker.service.revocations import Revocations
from felix_broker.service.subscribing import Subscribing
from felix_broker.service.verifying import verify
from felix_broker.store.commits import DamagedLog
from felix_broker.store.log import AppendConflict, OutOfRoom
from felix_broker.wire.envelopes import Request, Status, pack, replies_to, unpack
from felix_broker.wire.link import OUTAGES
from felix_broker.wire.tokens import revoked_refusal

_COMMANDS_AT_ONCE = 4_096
_REFRESH_S = 2

_Carry = Callable[[str, str, str, Any], Awaitable[Answer]]

log = logging.getLogger(__name__)


class ListRuns(Command):
    stalled_after_s: notifying.Duration = limits.STALLED_AFTER_S


class OpenRun(AboutRun):
    expires_s: Expiry | None = None


class Admin:
    def __init__(
        self,
        registry: Registry,
        revocations: Revocations,
        auditing: Auditing,
        subscribing: Subscribing,
        hosting: Hosting,
        memory: MemoryCommands,
        outbox: Outbox,
        now_ms: Callable[[], int],
    ) -> None:
        self._registry = registry
        self._revocations = revocations
        self._auditing = auditing
        self._hosting = hosting
        self._outbox = outbox
        self._now_ms = now_ms
        self._imports, exports = Imports(registry, now_ms), Exports(registry)
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._commands: dict[str, tuple[type[Command], Callable[[str, str, Any], Awaitable[Answer]]]] = {
            "run_create": (CreateRun, self._create),
            "run_list": (ListRuns, self._list),
            "run_open": (OpenRun, self._open),
            "run_delete": (AboutRun, self._delete),
            "run_verify": (AboutRun, self._verify),
            "run_rebuild": (AboutRun, self._rebuild),
            "export_commits": (ExportCommits, exports.commits),
            "export_artifact": (ExportArtifact, exports.artifact),
            "import_put": (PutImport, self._imports.put),
            "run_import": (FinishImport, self._imports.finish),
            "run_fork": (ForkRun, Forks(registry, now_ms).fork),
            "notify_add": (notifying.AddReceiver, subscribing.add),
            "notify_set": (notifying.SetReceivers, subscribing.set),
            "notify_list": (notifying.ListReceivers, subscribing.list),
            "notify_test": (notifying.AboutReceiver, subscribing.test),
            "notify_remove": (notifying.AboutReceiver, subscribing.remove),
            "notify_hasten": (AboutRun, subscribing.hasten),
            **memory.table,
        }

    def receive(self, subject: bytes, reply: bytes, data: bytes, headers: bytes | None) -> None:
        with contextlib.suppress(ValueError):
            reply_to, _, requests = open_envelope(subject.decode(), reply, data)
            _, _, tenant, credential = subject.decode().split(".")
            for request in requests:
                key = f"{credential} {request.id}"
                if request.expires_ms < self._now_ms():
                    self._outbox.send_now(reply_to, [(request.id, Status.AGAIN, pack(None))])
                elif key not in self._under_way and len(self._under_way) < _COMMANDS_AT_ONCE:
                    self._under_way[key] = asyncio.create_task(self._answer(tenant, key, request, reply_to))

    def close(self) -> None:
        for task in self._under_way.values():
            task.cancel()
        self._imports.close()

    async def _answer(self, tenant: str, key: str, request: Request, reply_to: str) -> None:
        try:
            if (answer := await self._route(tenant, key, request)) is None:
                return
            replies = replies_to(request.id, answer)
        except Refused as refusal:
            replies = replies_to(request.id, refusal)
        except DamagedLog as damage:
            replies = [(request.id, Status.FAILED, pack(f"The run is damaged. {damage}"))]
        except (OutOfRoom, IndexFault) as error:
            replies = [(request.id, Status.FAILED, pack(str(error)))]
        except (AppendConflict, *OUTAGES) as error:
            log.warning("%s was left for its sender to repeat, after: %r", request.op, error)
            return
        finally:
            del self._under_way[key]
        self._outbox.send_now(reply_to, replies)

    async def _route(self, tenant: str, key: str, request: Request) -> Answer | None:
        """None if it is another broker's to answer."""
        op = request.op
        if op not in COMMANDS:
            await self._registry.catch_up()
            await self._revocations.catch_up()
            run = _run_named(request)
            if op in ON_THREADS and is_thread(run) and not self._registry.has(tenant, run):
                op = ON_THREADS[op]
            elif self._registry.is_responsible(tenant, run):
                return await self._guarded(tenant, key, request, op, self._carry_out)
            else:
                return None
        if not self._hosting.is_responsible(tenant):
            return None
        if op == "run_views":
            await self._registry.catch_up()
            self._registry.find(tenant, parse(OpenRun, _arguments(request)).run)
        return await self._guarded(tenant, key, request, op, self._hosting.carry_out)

    async def _guarded(self, tenant: str, key: str, request: Request, op: str, carry: _Carry) -> Answer:
        """`op` is what carries the request out."""
        held = read_pass(credential := key.partition(" ")[0])
        if self._revocations.has(tenant, held.token):
            raise revoked_refusal()
        is_known = op in COMMANDS or op in self._commands
        if not is_known or (op == NOTE) != (credential == BROKER):
            raise Refused("invalid", f"There is no admin command {request.op!r}.{suggest(request.op, self._commands)}")
        under_way = acting.begin(held, request.op, _arguments(request))
        try:
            if not users.may_send(held, request.op):
                raise users.lacks_role(held, request.op)
            answer = await carry(tenant, key, op, under_way.arguments)
        except Refused as refusal:
            if "role" in refusal.details or request.op in NOTED_IF_REFUSED:
                await self._auditing.note_refusal(tenant, key, under_way, refusal)
            raise
        if request.op in NOTED:
            await self._auditing.note(tenant, key, under_way)
        return answer

    async def _carry_out(self, tenant: str, key: str, op: str, arguments: Any) -> Answer:
        model, handle = self._commands[op]
        return await handle(tenant, key, parse(model, arguments))

    async def _create(self, tenant: str, key: str, command: CreateRun) -> Answer:
        listing = await self._registry.create(tenant, key, command, acting.sender().person)
        return {"run": listing.name, "run_id": listing.run_id}

    async def _list(self, tenant: str, key: str, command: ListRuns) -> Answer:
        # A run that takes long to load goes on loading, and is right in the next list.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_REFRESH_S):
                for handle in self._registry.handles(tenant):
                    if handle.may_be_stale and handle.is_responsible:
                        with contextlib.suppress(DamagedLog, *OUTAGES):
                            await handle.refresh()
        runs = [handle.summary | {"run_id": handle.listing.run_id} for handle in self._registry.handles(tenant)]
        for run in runs:
            run["attention"] = attention.reasons(run, self._now_ms(), round(command.stalled_after_s * 1000))
        return {"runs": sorted(runs, key=lambda run: run["created_ms"])}

    async def _open(self, tenant: str, key: str, command: OpenRun) -> Answer:
        listing = self._registry.find(tenant, command.run).listing
        return {"token": acting.operator_token(self._registry.mint, listing, command.expires_s)}

    async def _delete(self, tenant: str, key: str, command: AboutRun) -> Answer:
        await self._registry.delete(tenant, key, command.run)
        return {"run": command.run, "deleted": True}

    async def _verify(self, tenant: str, key: str, command: AboutRun) -> Answer:
        return {"run": command.run} | await verify(self._registry.find(tenant, command.run), self._registry.store)

    async def _rebuild(self, tenant: str, key: str, command: AboutRun) -> Answer:
        writer = await self._registry.find(tenant, command.run).writer()
        await writer.mend_views(thorough=True)
        return await self._verify(tenant, key, command)


def _arguments(request: Request) -> Any:
    try:
        return unpack(request.arguments)
    except ValueError:
        raise Refused("invalid", "The arguments are not JSON data.") from None


def _run_named(request: Request) -> str:
    """Every broker hears every command, and the one that is responsible for its run answers."""
    try:
        return str(unpack(request.arguments)["run"]).lower()
    except (ValueError, KeyError, TypeError):
        return ""
