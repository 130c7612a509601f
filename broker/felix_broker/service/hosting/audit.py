"""The audit trail: a control run's log, read as one entry for each commit."""

import json
from collections import deque
from typing import Annotated, Any

from pydantic import Field

from felix_broker.core import limits
from felix_broker.core.commands import Command, Count, Line, Name
from felix_broker.core.names import NOTICE, ROLLBACK
from felix_broker.core.rules import Answer, Record
from felix_broker.service.hosting.commands import carries
from felix_broker.service.hosting.control import ACCESS, ACT, Control
from felix_broker.store.commits import Commit

_COMMITS_PER_PAGE = 2_000
_NOTES_REMEMBERED = 1_000
_CHANGES_SHOWN = 20
_BY_THE_BROKER = {ROLLBACK: "canary_rolled_back", NOTICE: "schedule_stopped", "deleted/": "service_erased"}


class ReadAudit(Command):
    by: Name | None = None
    since_ms: Count = 0
    cursor: Count | None = None
    limit: Annotated[int, Field(ge=1, le=limits.PAGE_ITEMS)] = 100


class Note(Command):
    command: Line
    act: dict[str, Any]


class Audit:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._noted = deque[str](maxlen=_NOTES_REMEMBERED)

    @carries("audit")
    async def audit_note(self, key: str, command: Note) -> Answer:
        async with self._control.changing:
            if command.command not in self._noted:
                await self._control.write({ACT: json.dumps(command.act)})
                self._noted.append(command.command)
        return {}

    @carries("audit", if_empty={"entries": [], "cursor": None})
    async def audit_list(self, key: str, command: ReadAudit) -> Answer:
        """Newest first. A page may be short, or even empty, and still have a cursor."""
        log, end = (await self._control.run.live_writer()).log, await self._control.run.act(lambda at, _: at.offset)
        found, offset = list[Answer](), end if command.cursor is None else min(command.cursor, end)
        for _ in range(_COMMITS_PER_PAGE):
            if not offset or len(found) == command.limit:
                break
            commit = await log.commit_at(offset)
            offset = commit.first - 1 if commit.records[0]["time_ms"] >= command.since_ms else 0
            entry = await self._entry(commit)
            if entry and entry["time_ms"] >= command.since_ms and command.by in (None, entry["by"]):
                found.append(entry)
        return {"entries": found, "cursor": offset or None}

    async def for_replacing(self, created_ms: int) -> list[dict[str, str | None]] | None:
        """All its writes, oldest first, if it may give way to a backup of the control run that was begun then."""
        keys, own_ms, offset = await self._control.run.act(lambda at, _: (list(at.board), at.created_ms, at.offset))
        if own_ms == created_ms or not all(key.startswith(ACCESS) for key in keys):
            return None
        log, writes = (await self._control.run.live_writer()).log, list[dict[str, str | None]]()
        while offset:
            commit = await log.commit_at(offset)
            offset, written = commit.first - 1, _written(commit)
            values = {key: await self._text(record) for key, record in written.items()}
            writes += [values] if values else []
        return writes[::-1]

    async def _text(self, record: Record) -> str | None:
        return (await self._control.value(record)).decode() if record["kind"] == "board_put" else None

    async def _entry(self, commit: Commit) -> Answer | None:
        if not (written := _written(commit)):
            return None
        changes = [key for key in written if key != ACT]
        entry = {"offset": commit.first, "time_ms": commit.records[0]["time_ms"], "changes": changes[:_CHANGES_SHOWN]}
        if ACT in written:
            return entry | dict(json.loads(await self._control.value(written[ACT])))
        # The broker's own, or one from before commits said who made them.
        for prefix, action in _BY_THE_BROKER.items():
            for key in (each for each in changes if each.startswith(prefix)):
                about = {"service": key.removeprefix(prefix)} | await self._reason(prefix, written[key])
                return entry | {"by": None, "action": action, "about": about}
        return entry | {"by": None, "action": "changed", "about": {}}

    async def _reason(self, prefix: str, record: Record) -> Answer:
        if prefix not in (ROLLBACK, NOTICE) or (text := await self._text(record)) is None:
            return {}
        return {"evidence": json.loads(text)} if prefix == ROLLBACK else {"reason": text}


def _written(commit: Commit) -> dict[str, Record]:
    return {each["key"]: each for each in commit.records if each["kind"] in ("board_put", "board_deleted")}
