"""Loads a run from its latest snapshot and the log after it, and takes the snapshots that keep this short."""

import asyncio
import bisect
import gc
import logging
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from felix_broker.core import machine
from felix_broker.core.rules import Record
from felix_broker.core.state import State
from felix_broker.service.receipts import ReceiptGroup, Receipts
from felix_broker.store import state_codec
from felix_broker.store.log import RunLog
from felix_broker.store.snapshots import Manifest, Part, Snapshots
from felix_broker.store.state_codec import TASKS_PER_PART
from felix_broker.wire.link import OUTAGES

# A snapshot is due once replaying would cost this many records, where fetching a commit counts as several.
EVERY_RECORDS = 40_000
_RECORDS_PER_COMMIT = 20
# A large state is taken less often, which keeps snapshots a small share of the writer's time.
_RECORDS_PER_BYTE_WRITTEN = 0.1

log = logging.getLogger(__name__)


class Loader:
    def __init__(self, state: State, receipts: Receipts, run_log: RunLog, snapshots: Snapshots | None) -> None:
        self._state = state
        self._receipts = receipts
        self._log = run_log
        self._snapshots = snapshots
        self._done_tasks: dict[int, Part] = {}
        """By its number, each stored part whose tasks are all done."""
        self._groups: dict[ReceiptGroup, Part] = {}
        self._firsts: list[Part] = []
        self._indexed = 0
        self._due = EVERY_RECORDS
        self._saving: asyncio.Task[None] | None = None

    async def load(self, now_ms: int) -> None:
        """An earlier writer's clock may have been ahead, so `now_ms` decides which receipts are too old to need."""
        with _without_collecting() if self._snapshots else nullcontext():
            try:
                if (stored := self._snapshots) and (latest := await stored.latest()) and latest.whole_after_ms < now_ms:
                    await self._restore(stored, latest)
            except OUTAGES:
                raise
            except Exception as error:
                log.warning("The snapshot of %s is ignored, and its whole log is read: %r", self._log.stream, error)
            async for commit in self._log.replay():
                machine.fold(self._state, commit.records)
                self._note(commit.records)
                for credential, command_id, offset, *_ in commit.receipts:
                    self._receipts.add(credential, command_id, offset, self._state.time_ms)
                self._receipts.forget_old(min(self._state.time_ms, now_ms))

    def committed(self, records: list[Record]) -> None:
        """Call when the state is exactly what the log holds."""
        self._note(records)
        if self._snapshots and self._replay_cost() >= self._due and (self._saving is None or self._saving.done()):
            self._saving = asyncio.create_task(self._save(self._snapshots, *self._take()))

    def close(self) -> None:
        if self._saving is not None:
            self._saving.cancel()

    def _replay_cost(self) -> int:
        return self._log.end.offset + _RECORDS_PER_COMMIT * self._log.end.sequence

    def _note(self, records: list[Record]) -> None:
        state = self._state
        # A late result is the one thing that still changes a task which is done.
        for record in records:
            if record["kind"] == "task_duplicate":
                index = bisect.bisect_left(
                    state.posted, state.tasks[record["task"]].posted, key=lambda task: task.posted
                )
                self._done_tasks.pop(index // TASKS_PER_PART, None)

    async def _restore(self, snapshots: Snapshots, manifest: Manifest) -> None:
        """Nothing is changed until everything has been read."""
        state, parts, firsts = State(), manifest.parts, array("Q")
        for data in await snapshots.read(parts["tasks"]):
            state_codec.decode_tasks(state, data)
            await asyncio.sleep(0)
        state_codec.decode_rest(state, *await snapshots.read(parts["rest"]))
        for data in await snapshots.read(parts["firsts"]):
            firsts.extend(state_codec.decode(data))
        groups = [ReceiptGroup(*state_codec.decode(data)) for data in await snapshots.read(parts["receipts"])]
        if (state.offset, len(firsts)) != (manifest.end.offset, manifest.end.sequence):
            raise ValueError("its parts do not belong together")

        machine.restore(self._state, state)
        self._log.resume(manifest.end, firsts)
        self._receipts.restore(groups, manifest.whole_after_ms)
        snapshots.adopt(manifest)
        self._groups = dict(zip(groups, parts["receipts"], strict=True))
        self._firsts, self._indexed = list(parts["firsts"]), len(firsts)
        self._done_tasks = {number: part for number, part in enumerate(parts["tasks"]) if self._is_done(number)}
        self._due = self._replay_cost() + EVERY_RECORDS

    def _is_done(self, number: int) -> bool:
        tasks = self._state.posted[number * TASKS_PER_PART : (number + 1) * TASKS_PER_PART]
        return len(tasks) == TASKS_PER_PART and all(task.status == "done" for task in tasks)

    def _take(self) -> tuple[Manifest, dict[Part, bytes]]:
        state, contents = self._state, dict[Part, bytes]()

        def new(data: bytes) -> Part:
            contents[part := Part.of(data)] = data
            return part

        tasks = []
        for number, start in enumerate(range(0, len(state.posted), TASKS_PER_PART)):
            tasks.append(
                self._done_tasks.get(number)
                or new(state_codec.encode_tasks(state.posted[start : start + TASKS_PER_PART]))
            )
            if number not in self._done_tasks and self._is_done(number):
                self._done_tasks[number] = tasks[-1]
        self._groups = {
            group: self._groups.get(group)
            or new(state_codec.encode((group.time_ms, group.keys, group.offsets.tolist())))
            for group in self._receipts.seal()
        }
        self._firsts.append(new(state_codec.encode(self._log.firsts[self._indexed :].tolist())))
        self._indexed = len(self._log.firsts)
        parts = {"tasks": tasks, "rest": [new(state_codec.encode_rest(state))], "receipts": list(self._groups.values())}
        written = sum(part.size for part in contents)
        self._due = self._replay_cost() + max(EVERY_RECORDS, int(written * _RECORDS_PER_BYTE_WRITTEN))
        return Manifest(self._log.end, parts | {"firsts": list(self._firsts)}, self._receipts.whole_after_ms), contents

    async def _save(self, snapshots: Snapshots, manifest: Manifest, contents: dict[Part, bytes]) -> None:
        try:
            await snapshots.write(manifest, contents)
        except OUTAGES as error:
            log.warning("A snapshot of %s could not be stored: %r", self._log.stream, error)
            self._done_tasks, self._groups, self._firsts, self._indexed = {}, {}, [], 0


@contextmanager
def _without_collecting() -> Iterator[None]:
    """A load makes millions of objects and no cycles, so looking for them would only take time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
