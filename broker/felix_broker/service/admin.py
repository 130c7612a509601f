"""Commands on runs as a whole, sent with an admin token."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from felix_broker.core import attention, limits, notifying
from felix_broker.core.agents import Expiry
from felix_broker.core.commands import Command, parse
from felix_broker.core.errors import Refused
from felix_broker.core.names import is_thread, suggest
from felix_broker.core.roles import OPERATOR
from felix_broker.core.rules import Answer
from felix_broker.core.runs import AboutRun, CreateRun
from felix_broker.service.export_import import ExportArtifact, ExportCommits, Exports, FinishImport, Imports, PutImport
from felix_broker.service.forking import ForkRun, Forks
from felix_broker.service.hosting.hosting import COMMANDS, ON_THREADS, Hosting
from felix_broker.service.memory.children import IndexFault
from felix_broker.service.memory.commands import MemoryCommands
from felix_broker.service.outbox import Outbox, open_envelope
from felix_broker.service.registry import Registry
from felix_broker.service.subscribing import Subscribing
from felix_broker.service.verifying import verify
from felix_broker.service.view_readers import ViewReaders
from felix_broker.store.commits import DamagedLog
from felix_broker.store.log import AppendConflict, OutOfRoom
from felix_broker.wire.envelopes import Request, Status, pack, replies_to, unpack
from felix_broker.wire.link import OUTAGES

_COMMANDS_AT_ONCE = 4_096
_REFRESH_S = 2

log = logging.getLogger(__name__)


class ListRuns(Command):
    stalled_after_s: notifying.Duration = limits.STALLED_AFTER_S


class OpenRun(AboutRun):
    expires_s: Expiry | None = None


class Admin:
    def __init__(
        self,
        registry: Registry,
        readers: ViewReaders,
        subscribing: Subscribing,
        hosting: Hosting,
        memory: MemoryCommands,
        outbox: Outbox,
        now_ms: Callable[[], int],
    ) -> None:
        self._registry = registry
        self._readers = readers
        self._hosting = hosting
        self._outbox = outbox
        self._now_ms = now_ms
        self._imports, exports = Imports(registry, now_ms), Exports(registry)
        self._under_way: dict[str, asyncio.Task[None]] = {}
        self._commands: dict[str, tuple[type[Command], Callable[[str, str, Any], Awaitable[Answer]]]] = {
            "run_create": (CreateRun, self._create),
            "run_list": (ListRuns, self._list),
            "run_open": (OpenRun, self._open),
            "run_views": (OpenRun, self._views),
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
            run = _run_named(request)
            if not (op in ON_THREADS and is_thread(run) and not self._registry.has(tenant, run)):
                return (
                    await self._carry_out(tenant, key, request) if self._registry.is_responsible(tenant, run) else None
                )
            op = ON_THREADS[op]
        if not self._hosting.is_responsible(tenant):
            return None
        return await self._hosting.carry_out(tenant, key, op, _arguments(request))

    async def _carry_out(self, tenant: str, key: str, request: Request) -> Answer:
        if request.op not in self._commands:
            raise Refused("invalid", f"There is no admin command {request.op!r}.{suggest(request.op, self._commands)}")
        model, handle = self._commands[request.op]
        return await handle(tenant, key, parse(model, _arguments(request)))

    async def _create(self, tenant: str, key: str, command: CreateRun) -> Answer:
        listing = await self._registry.create(tenant, key, command)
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
        return {"token": self._registry.mint(listing, "agent", OPERATOR, OPERATOR, command.expires_s)}

    async def _views(self, tenant: str, key: str, command: OpenRun) -> Answer:
        return self._readers.credential(self._registry.find(tenant, command.run).listing, command.expires_s)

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
