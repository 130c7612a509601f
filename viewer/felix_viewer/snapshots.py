"""Snapshots of a run, from the broker's own fold, so that the page can seek without reading the log from its start."""

import bisect
import json
import zlib
from typing import Any

from felix_broker.core import machine
from felix_broker.core.budgets import describe_budget
from felix_broker.core.leases import describe_lease
from felix_broker.core.names import STATUSES
from felix_broker.core.rules import Record
from felix_broker.core.state import State
from felix_viewer.outline import Outline

BLOCK_RECORDS = 1_000
# Snapshots of a large state are taken less often, which keeps their total in proportion to the log.
_BYTES_PER_RECORD = 200
_DIGITS = {status: ord(str(code)) for code, status in enumerate(STATUSES)}


class Snapshots:
    def __init__(self) -> None:
        self.state = State()
        self.outline = Outline()
        self._statuses = bytearray()
        self._offsets: list[int] = []
        self._snapshots: list[bytes] = []
        self._due = 0
        self._keep()

    def add(self, records: list[Record]) -> None:
        while records:
            room = self._due - self.state.offset
            self._fold(records[:room])
            records = records[room:]
            if self.state.offset == self._due:
                self._keep()

    def latest(self, offset: int) -> str:
        """The last snapshot at or before an offset, as JSON."""
        return zlib.decompress(self._snapshots[bisect.bisect_right(self._offsets, offset) - 1]).decode()

    def now(self) -> dict[str, Any]:
        """What `RunState.snapshot` in `static/model/run_state.js` gives at the same offset."""
        state = self.state
        return {
            "offset": state.offset,
            "time_ms": state.time_ms,
            "run": state.name,
            "goal": state.goal,
            "ended": state.ended,
            "statuses": self._statuses.decode(),
            "agents": [
                {"name": each.name, "role": each.role, "presence": each.presence, "revoked": each.revoked}
                | {"invite": each.invite, "claims": [[task.id, task.fence] for task in each.claims.values()]}
                for each in state.agents.values()
            ],
            "board": [{"key": key, **entry._asdict()} for key, entry in state.board.items()],
            "leases": [describe_lease(lease) for lease in state.leases.values()],
            "budgets": [describe_budget(state, scope) for scope in state.budgets],
            "reservations": [
                {"id": each.id, "agent": each.agent, "task": each.task, **each.amounts, "estimate": estimate}
                for estimate, held in ((False, state.reservations), (True, state.estimates))
                for each in held.values()
            ],
            "approvals": [[each.id, each.decided] for each in state.approvals.values()],
            "questions": [
                {"id": key, "sender": state.senders[key], "to": each.to, "awaited": key in state.awaited["question"]}
                for key, each in state.questions.items()
            ],
            "shortfalls": [{"scope": scope, **each._asdict()} for scope, each in state.exhausted.items()],
        }

    def _fold(self, records: list[Record]) -> None:
        machine.fold(self.state, records)
        self.outline.add(records)
        tasks, numbers, statuses = self.state.tasks, self.outline.tasks.numbers, self._statuses
        statuses.extend(bytes(len(tasks) - len(statuses)))
        for record in records:
            if task := tasks.get(record.get("task", "")):
                statuses[numbers[task.id] - 1] = _DIGITS[task.status]

    def _keep(self) -> None:
        snapshot = json.dumps(self.now(), separators=(",", ":")).encode()
        self._offsets.append(self.state.offset)
        self._snapshots.append(zlib.compress(snapshot, 1))
        self._due += BLOCK_RECORDS * (1 + len(snapshot) // (_BYTES_PER_RECORD * BLOCK_RECORDS))
