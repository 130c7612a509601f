"""What each view holds, as a function of a run's state. `docs/reference/views.md` describes it for their readers."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from nats.js import api

from felix_broker.core.budgets import describe_budget, scopes
from felix_broker.core.leases import describe_lease
from felix_broker.core.roles import OPERATOR, PERSON
from felix_broker.core.rules import Record
from felix_broker.core.state import State
from felix_broker.store import streams

LAYOUT = 1

Entry = int | Mapping[str, Any] | None
"""The offset of the record that is the value, or the value itself, or None for a key that is gone."""
Entries = Iterable[tuple[str, Entry]]

_UNSAFE = re.compile(r"[^A-Za-z0-9_/-]")


@dataclass(frozen=True)
class View:
    name: str
    everything: Callable[[State], Entries]
    changes: Callable[[list[Record], State], Entries]
    in_memory: bool = False
    after: Callable[[State, int], Entries] | None = None
    """For a view in which no entry ever changes: those after an offset, which is all that catching up needs."""

    @property
    def append_only(self) -> bool:
        return self.after is not None

    def bucket(self, tenant: str) -> str:
        return f"felix_{self.name}_{tenant}"

    def stream(self, tenant: str) -> str:
        return f"KV_{self.bucket(tenant)}"

    def prefix(self, tenant: str) -> str:
        return f"$KV.{self.bucket(tenant)}"

    def config(self, tenant: str) -> api.StreamConfig:
        if self.in_memory:
            return streams.bucket_config(self.bucket(tenant), storage=api.StorageType.MEMORY)
        return streams.bucket_config(self.bucket(tenant), persist_mode=api.PersistMode.ASYNC)


def escape(key: str) -> str:
    """Any key as one token of a subject: each other byte of its UTF-8 becomes `=` and two hex digits."""
    return _UNSAFE.sub(lambda match: "".join(f"={byte:02X}" for byte in match[0].encode()), key)


def _all_results(state: State, after: int = 0) -> Entries:
    return ((escape(task.id), task.changed) for task in state.posted if task.changed > after and task.status == "done")


def _new_results(records: list[Record], state: State) -> Entries:
    return ((escape(record["task"]), record["offset"]) for record in records if record["kind"] == "task_done")


def _presence(state: State, names: Iterable[str], since: int = 0) -> Entries:
    for agent in map(state.agents.__getitem__, names):
        if agent.changed >= since and agent.name != OPERATOR and agent.role != PERSON:
            fields = {"name": agent.name, "role": agent.role, "state": agent.state, "revoked": agent.revoked}
            yield agent.name, fields | {"offset": agent.changed}


def _new_presence(records: list[Record], state: State) -> Entries:
    names = {record.get("agent") or record["by"] for record in records}
    names.update(state.tasks[record["task"]].holder for record in records if record["kind"] == "task_cancelled")
    return _presence(state, names & state.agents.keys(), since=records[0]["offset"])


def _all_entries(state: State) -> Entries:
    return ((escape(key), entry.version) for key, entry in state.board.items())


def _new_entries(records: list[Record], state: State) -> Entries:
    for key in {record["key"] for record in records if record["kind"] in ("board_put", "board_deleted")}:
        yield escape(key), state.board[key].version if key in state.board else None


def _leases(state: State, fences: Iterable[int]) -> Entries:
    for fence in fences:
        lease = state.leases.get(fence)
        yield str(fence), describe_lease(lease) | {"offset": lease.changed} if lease else None


def _new_leases(records: list[Record], state: State) -> Entries:
    kinds = ("lease_taken", "lease_released", "lease_lapsed")
    return _leases(state, {record.get("fence") or record["offset"] for record in records if record["kind"] in kinds})


def _spend(state: State, names: Iterable[str]) -> Entries:
    return (
        (escape(scope), describe_budget(state, scope) | {"offset": state.budgets[scope].changed}) for scope in names
    )


def _new_spend(records: list[Record], state: State) -> Entries:
    touched: set[str] = set()
    for record in records:
        if record["kind"] == "budget_set":
            touched.add(record["scope"])
        elif record["kind"] in ("spend_reserved", "spend_settled"):
            touched.update(scopes(state, record.get("agent") or record["by"], record.get("task")))
    return _spend(state, touched)


def _all_mail(state: State, after: int = 0) -> Entries:
    return (
        (f"{agent.name}.{message}", message)
        for agent in state.agents.values()
        for message in agent.inbox
        if message > after
    )


def _new_mail(records: list[Record], state: State) -> Entries:
    sent = (record for record in records if record["kind"] == "message_sent")
    return ((f"{name}.{record['offset']}", record["offset"]) for record in sent for name in record["recipients"])


class _MessageStream(View):
    """A plain stream, by recipient. Each message has a subject of its own, so writing one twice leaves one."""

    def stream(self, tenant: str) -> str:
        return self.bucket(tenant)

    def prefix(self, tenant: str) -> str:
        return f"felix.messages.{tenant}"

    def config(self, tenant: str) -> api.StreamConfig:
        return super().config(tenant).evolve(name=self.stream(tenant), subjects=[f"{self.prefix(tenant)}.>"])


VIEWS = (
    View("board", _all_entries, _new_entries),
    View("leases", lambda state: _leases(state, state.leases), _new_leases, in_memory=True),
    View("spend", lambda state: _spend(state, state.budgets), _new_spend),
    _MessageStream("messages", _all_mail, _new_mail, after=_all_mail),
    View("results", _all_results, _new_results, after=_all_results),
    View("presence", lambda state: _presence(state, state.agents), _new_presence, in_memory=True),
)
