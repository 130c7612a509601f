"""A tenant's control run. Its board holds all that the tenant has besides runs, so its log is the audit trail."""

import asyncio
import hashlib
import io
import json
from collections.abc import Callable, Iterator, Mapping

from pydantic import BaseModel

from felix_broker.core import artifacts, limits, runs
from felix_broker.core.errors import Refused
from felix_broker.core.names import CONTROL_GOAL, suggest
from felix_broker.core.records import BoardPut, LogRecord
from felix_broker.core.roles import OPERATOR
from felix_broker.core.rules import Record
from felix_broker.core.services import ApiKey, Service, Version
from felix_broker.core.state import State
from felix_broker.core.users import Token, User
from felix_broker.service import acting
from felix_broker.service.hosting.light_runs import LightRun, Write
from felix_broker.store.artifacts import Artifacts
from felix_broker.store.shells import CONTROL

ACT = "act"
"""The key under which each commit says who made it, and by which command."""
ACCESS = ("user/", "token/", ACT)


class Control:
    """Its copy is read without waiting. It changes only once the log has the change."""

    def __init__(self, run: LightRun, files: Artifacts, now_ms: Callable[[], int]) -> None:
        self.run = run
        self.services: dict[str, Service] = {}
        self.deleted: dict[str, Service] = {}
        """By id, those whose threads may still have to be erased."""
        self.keys: dict[str, ApiKey] = {}
        """By digest."""
        self.users: dict[str, User] = {}
        self.tokens: dict[str, Token] = {}
        self.skills_off: set[str] = set()
        self.revision = 0
        """Changes whenever anything does that a runner may care about."""
        self.is_in_doubt = False
        """A write was cut off, so the copy may be behind the log."""
        self.changing = asyncio.Lock()
        """Held around reading the copy and the `write` that follows from it."""
        self._files, self._now_ms = files, now_ms
        self._versions: dict[str, Version] = {}

    async def load(self) -> None:
        def begin(state: State, write: Write) -> dict[str, int]:
            if not state.offset:
                write([runs.created(runs.CreateRun(run=CONTROL, goal=CONTROL_GOAL))])
            self.revision = state.offset
            return {key: entry.version for key, entry in state.board.items()}

        entries = await self.run.act(begin)
        for key in [key for key in entries if key.startswith(("service/", "deleted/", "key/", "skill_off/", *ACCESS))]:
            self._note(key, await self._read(key))

    def service(self, name: str) -> Service:
        if name not in self.services:
            hint = suggest(name, self.services) or " Deploy one with `agents-run deploy FILE`."
            raise Refused("not_found", f"There is no service {name!r}.{hint}", {"service": name})
        return self.services[name]

    def user(self, name: str) -> User:
        if name not in self.users:
            hint = suggest(name, self.users) or " `agents-tool user list` shows them."
            raise Refused("not_found", f"There is no user {name!r}.{hint}")
        return self.users[name]

    def service_by_id(self, service_id: str) -> Service | None:
        return next((each for each in self.services.values() if each.id == service_id), None)

    def key_of(self, caller: str) -> ApiKey | None:
        return next((each for each in self.keys.values() if each.caller == caller), None)

    async def version(self, service_id: str, number: int) -> Version:
        if (key := f"version/{service_id}/{number}") not in self._versions:
            self._versions[key] = Version.model_validate_json(await self._read(key))
        return self._versions[key]

    async def file_chunk(self, ref: str, offset: int) -> dict[str, object]:
        size = await self.run.act(lambda state, _: artifacts.find_artifact(state, ref).bytes)
        return {"bytes": size, "data": await self._files.chunk(ref, offset) if offset < size else b""}

    async def file(self, ref: str) -> bytes:
        return await self._files.read(ref, await self.run.act(lambda state, _: state.artifacts[ref].bytes))

    async def entries(self, prefix: str) -> dict[str, bytes]:
        """By the rest of each key, in the order in which they were last written."""
        found = await self.run.act(
            lambda state, _: sorted((each.version, key) for key, each in state.board.items() if key.startswith(prefix))
        )
        return {key.removeprefix(prefix): await self._read(key) for _, key in found}

    async def write(self, entries: Mapping[str, BaseModel | str | None], files: bytes | None = None) -> None:
        """In one commit. None deletes an entry, and `files` is stored as an artifact."""
        if ACT not in entries and (under_way := acting.current()):
            entries = {ACT: json.dumps(under_way.described(self._now_ms())), **entries}
        values = {key: None if value is None else _encoded(value) for key, value in entries.items()}
        long = [each for each in values.values() if each and len(each) > limits.INLINE_TEXT_BYTES]
        stored = {hashlib.sha256(each).hexdigest(): each for each in long + [files] * (files is not None) if each}
        for ref in await self.run.act(lambda state, _: stored.keys() - state.artifacts.keys()):
            await self._files.put(ref, io.BytesIO(stored[ref]))

        def put(state: State, write: Write) -> int:
            write(_changes(state, stored, values))
            return state.offset

        self.is_in_doubt = True
        offset = await self.run.act(put)
        self.is_in_doubt = False
        if not all(key.startswith(ACCESS) for key in values):
            self.revision = offset
        for key, value in values.items():
            self._note(key, value)

    @property
    def is_stale(self) -> bool:
        return self.is_in_doubt and not self.changing.locked()

    async def _read(self, key: str) -> bytes:
        if (entry := await self.run.act(lambda state, _: state.board.get(key))) is None:
            raise Refused("not_found", f"The service has no such version: {key.rpartition('/')[2]}.")
        return await self.value(await (await self.run.live_writer()).log.record(entry.version))

    async def value(self, record: Record) -> bytes:
        if "value" in record:
            return str(record["value"]).encode()
        return await self._files.read(record["value_ref"], record["value_bytes"])

    def _note(self, key: str, value: bytes | None) -> None:
        kind, _, name = key.partition("/")
        services = {"service": self.services, "deleted": self.deleted}.get(kind)
        if services is not None and value is None:
            services.pop(name, None)
        elif services is not None and value is not None:
            services[name] = Service.model_validate_json(value)
        elif kind == "key" and value is not None:
            found = ApiKey.model_validate_json(value)
            self.keys[found.digest] = found
        elif kind == "user" and value is not None:
            self.users[name] = User.model_validate_json(value)
        elif kind == "token" and value is not None:
            self.tokens[name] = Token.model_validate_json(value)
        elif kind == "token":
            self.tokens.pop(name, None)
        elif kind == "skill_off":
            (self.skills_off.discard if value is None else self.skills_off.add)(name)


def _encoded(value: BaseModel | str) -> bytes:
    return (value if isinstance(value, str) else value.model_dump_json()).encode()


def _changes(
    state: State, stored: Mapping[str, bytes], values: Mapping[str, bytes | None]
) -> Iterator[list[LogRecord]]:
    for ref, data in stored.items():
        yield artifacts.stored(state, ref, len(data), "", by=OPERATOR)
    for key, value in values.items():
        replaces = state.board[key].version if key in state.board else 0
        if value is not None:
            digest = hashlib.sha256(value).hexdigest()
            text = artifacts.text_fields(state, "value", value.decode(), digest if digest in stored else None)
            put: BoardPut = {"by": OPERATOR, "kind": "board_put", "key": key, "replaces": replaces}
            yield [put | text]  # type: ignore[list-item]
        elif replaces:
            yield [{"by": OPERATOR, "kind": "board_deleted", "key": key, "replaces": replaces}]
