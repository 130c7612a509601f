"""Who is to be told of a tenant's runs, and how far each has been told."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from felix_broker.store import streams
from felix_broker.store.table import Row, Table
from felix_broker.wire.link import Link

_DELIVERIES = "felix_deliveries"


@dataclass(frozen=True)
class Receiver:
    id: str
    tenant: str
    run_id: str | None
    """None for every run of the tenant."""
    events: list[str]
    stalled_after_ms: int
    since_ms: int
    """It is told of nothing earlier."""
    shown: str
    """What it is, without its secrets."""
    sealed: str
    """A webhook's `url` and `secret`, or a `command` with its `folder` and `env`."""
    from_manifest: bool = False
    removed_ms: int | None = None


@dataclass
class Progress:
    """One receiver's, through one run."""

    offset: int = 0
    """Every alert up to here is delivered, owed or given up."""
    told: dict[str, str] = field(default_factory=dict)
    """For each event that has no record, the id of the last one."""
    owed: list[dict[str, Any]] = field(default_factory=list)
    """Each has the `event`, its `tries` so far, when it was `taken_ms`, and when it is `due_ms` again."""
    error: str | None = None


class Receivers:
    def __init__(self, link: Link) -> None:
        self.by_id: dict[str, Receiver] = {}
        self.removed: dict[str, Receiver] = {}
        self._by_scope = defaultdict[tuple[str, str | None], dict[str, Receiver]](dict)
        self._link = link
        self._table = Table(link, "felix_receivers", self._hear)
        self.catch_up = self._table.catch_up

    async def open(self) -> None:
        await streams.ensure_stream(self._link, streams.bucket_config(_DELIVERIES))
        await self._table.open()

    def of(self, tenant: str, run_id: str | None) -> list[Receiver]:
        return list(self._by_scope.get((tenant, run_id), {}).values())

    async def save(self, decide: Callable[[], Receiver]) -> None:
        """`decide` sees every receiver that was saved before its own, by any broker."""
        await self._table.change(lambda: ((receiver := decide()).id, asdict(receiver)))

    async def remove(self, receiver: Receiver, now_ms: int) -> None:
        await self.save(lambda: replace(receiver, sealed="", shown="", removed_ms=now_ms))
        await streams.purge(self._link, f"KV_{_DELIVERIES}", _subject("*", receiver.id))

    async def forget(self, receiver: Receiver) -> None:
        """For one that was removed so long ago that every broker has heard."""
        await self._table.forget(receiver.id)
        self.removed.pop(receiver.id, None)

    async def clear_run(self, tenant: str, run_id: str, now_ms: int) -> None:
        await self.catch_up()
        for receiver in self.of(tenant, run_id):
            await self.remove(receiver, now_ms)
        await streams.purge(self._link, f"KV_{_DELIVERIES}", _subject(run_id, "*"))

    async def progress(self, receiver: Receiver, run_id: str) -> Progress:
        return _progress(await streams.last_value(self._link, f"KV_{_DELIVERIES}", _subject(run_id, receiver.id)))

    async def all_progress(self, receiver: Receiver) -> list[Progress]:
        stored = streams.scan(self._link, f"KV_{_DELIVERIES}", _subject("*", receiver.id))
        return [_progress(message.data) async for message in stored]

    async def save_progress(self, receiver: Receiver, run_id: str, progress: Progress) -> None:
        data = json.dumps(asdict(progress), ensure_ascii=False).encode()
        await self._link.jetstream.publish(_subject(run_id, receiver.id), data)

    def _hear(self, key: str, row: Row) -> None:
        receiver = Receiver(**{name: value for name, value in row.items() if name in Receiver.__dataclass_fields__})
        scope = receiver.tenant, receiver.run_id
        if receiver.removed_ms is None:
            self.by_id[key] = self._by_scope[scope][key] = receiver
            self.removed.pop(key, None)
            return
        self.removed[key] = receiver
        self.by_id.pop(key, None)
        self._by_scope[scope].pop(key, None)
        if not self._by_scope[scope]:
            del self._by_scope[scope]


def _subject(run_id: str, receiver: str) -> str:
    return f"$KV.{_DELIVERIES}.{run_id}.{receiver}"


def _progress(data: bytes | None) -> Progress:
    row = json.loads(data or b"{}")
    return Progress(**{name: value for name, value in row.items() if name in Progress.__dataclass_fields__})
