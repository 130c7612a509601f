"""What callers and runners ask about threads: beginning a turn, taking one, and finding, listing and deleting."""

import secrets
from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field

from felix_broker.core import limits, threads
from felix_broker.core.commands import Command, Count, Key, Line, Name, parse
from felix_broker.core.errors import Refused
from felix_broker.core.names import is_thread
from felix_broker.core.requests import Request
from felix_broker.core.rules import Answer
from felix_broker.core.runs import AboutRun
from felix_broker.core.services import Service
from felix_broker.core.state import State
from felix_broker.service.hosting.commands import AboutService, AsCaller, carries
from felix_broker.service.hosting.keys import Caller, Keys
from felix_broker.service.hosting.runners import ClaimTurns
from felix_broker.service.hosting.thread import Parts, listed
from felix_broker.service.hosting.threads import Submission, Threads, no_thread
from felix_broker.service.hosting.uploads import Uploads, WithContent
from felix_broker.store.log import OutOfRoom
from felix_broker.wire.envelopes import unpack


class SubmitTurn(AboutService, AsCaller, WithContent):
    key: Line
    """The same for every try of one request."""
    thread: Key | None = None
    run: Name | None = None
    """In place of `thread`, one that exists."""
    follows: Count | None = None
    """The turn after which it comes, if not the last."""
    joins: Literal["open", "last"] | None = None
    """Take the last turn for this one if it has the same content and is open or, with `last`, is answered."""


class _Content(Request):
    input: str


class AboutThread(AboutRun, AsCaller):
    pass


class ListThreads(AboutService, AsCaller):
    thread: Key | None = None
    """Only the caller's own thread of this id."""
    cursor: Count | None = None
    limit: Annotated[int, Field(ge=1, le=limits.PAGE_ITEMS)] = 100


class Calling:
    def __init__(
        self, parts: Parts, open_threads: Threads, keys: Keys, uploads: Uploads, has_room: Callable[[], bool]
    ) -> None:
        self._parts, self._control, self._threads = parts, parts.control, open_threads
        self._keys, self._uploads, self._has_room = keys, uploads, has_room
        self._deletions: dict[str, tuple[str, str]] = {}
        """By command, so that its retry does not say that there was no such thread."""
        self._epoch = secrets.token_hex(4)

    @carries("calling")
    async def turn_submit(self, key: str, command: SubmitTurn) -> Answer:
        with self._uploads.take(command, limits.TURN_BYTES) as file:
            try:
                content = parse(_Content, unpack(file.read()))
            except ValueError:
                raise Refused("invalid", "content: it is not JSON data.") from None
        _require_sound(content)
        caller, service = self._caller_and_service(command, command.service)
        if missing := caller.lacks(service):
            message = f"{caller.title} lacks the scope {' and '.join(missing)}, which {service.name} demands."
            raise Refused("denied", message, {"service": service.name, "scopes": missing})
        if command.run is not None:
            await self._require_own(command.run, caller.id, service)
        identity = f"id {command.thread}" if command.thread else f"key {command.key}"

        def admit() -> None:
            now_caller, now_service = self._caller_and_service(command, command.service)
            self.require_open(now_service)
            if now_caller.key:
                self._keys.count_turn(now_caller.key)

        run = command.run or threads.run_name(service.id, caller.id, identity)
        request = Request.model_construct(**{name: getattr(content, name) for name in Request.model_fields})
        terms = command.thread, command.key, command.joins, command.follows
        return await self._threads.submit(Submission(service, caller.id, run, *terms, content.input, request, admit))

    def require_open(self, service: Service) -> None:
        if service.paused:
            raise Refused("paused", f"{service.name} is paused. `agents-tool service resume {service.name}` ends that.")
        if len(self._threads.open) > limits.OPEN_THREADS:
            message = f"More than {limits.OPEN_THREADS:,} threads are in use. Try again shortly."
            raise Refused("too_many_turns", message, {"retry_ms": 1_000})
        if not self._has_room():
            raise OutOfRoom

    @carries("calling", if_empty={"turns": [], "revision": "none", "versions": [], "erased": []})
    async def turn_claim(self, key: str, command: ClaimTurns) -> Answer:
        tickets = await self._parts.runners.claim(command, may_wait=command.revision == self._revision)
        if command.revision == (revision := self._revision):
            return {"turns": tickets, "revision": revision}
        wanted, versions = self._parts.runners.wanted, list[Answer]()
        for service in list(self._control.services.values()):
            current = {service.stable, service.canary or service.stable}
            for number in current.union(version for of, version in wanted if of == service.id):
                version = await self._control.version(service.id, number)
                about = {"service": service.name, "service_id": service.id, "version": number}
                about |= {"replays": True} if version.replays and number == service.canary else {}
                versions.append(about | version.model_dump(include={"files", "manifest"}))
        return {"turns": tickets, "revision": revision, "versions": versions, "erased": list(self._threads.erased)}

    @property
    def _revision(self) -> str:
        """A version that takes no traffic is wanted only while a turn waits for it."""
        services = self._control.services.values()
        current = {(each.id, number) for each in services for number in (each.stable, each.canary)}
        former = hash(frozenset(self._parts.runners.wanted - current))
        return f"{self._epoch} {self._control.revision} {self._threads.erasures} {former}"

    @carries("calling")
    async def thread_find(self, key: str, command: AboutThread) -> Answer:
        return await self._find(command.run, self._keys.caller(command))

    @carries("calling")
    async def thread_list(self, key: str, command: ListThreads) -> Answer:
        """Newest first. Those with a turn under way lead the first page."""
        asking, service = self._caller_and_service(command, command.service)
        caller = None if asking.sees_all else asking.id
        if command.thread is not None:
            try:
                run = threads.run_name(service.id, asking.id, f"id {command.thread}")
                return {"threads": [await self._find(run, asking)], "cursor": None}
            except Refused:
                return {"threads": [], "cursor": None}
        busy = self._threads.busy(lambda about: about.service_id == service.id and caller in (None, about.caller))
        live = {each.name: await each.run.act(_row) for each in busy if command.cursor is None}
        rows = await self._parts.thread_list.newest(service.id, caller, command.cursor, command.limit)
        found = dict(sorted(live.items(), key=lambda item: -item[1].get("time_ms", 0)))
        found |= {row.run: row.facts for row in rows if row.run not in found}
        described = [await self._describe(run, facts) for run, facts in found.items() if facts]
        cursor = rows[-1].sequence if len(rows) == command.limit else None
        return {"threads": list(filter(None, described)), "cursor": cursor}

    @carries("calling", if_empty={"runs": []})
    async def thread_waiting(self, key: str, command: Command) -> Answer:
        """The threads in which a call waits for approval, as `run_list` would give them."""
        runs = [each.run.summary | {"run_id": each.name} for each in self._threads.awaiting_approval()]
        return {"runs": [run | {"attention": ["approval"]} for run in runs]}

    @carries("calling")
    async def thread_delete(self, key: str, command: AboutThread) -> Answer:
        if key not in self._deletions:
            await self._find(command.run, self._keys.caller(command))
            with self._threads.use(command.run) as thread:
                about = await self._threads.find(thread)
            self._deletions[key] = about.service_id, about.caller
            if len(self._deletions) > limits.PAGE_ITEMS:
                del self._deletions[next(iter(self._deletions))]
        await self._threads.erase(command.run, *self._deletions[key])
        self._parts.runners.wake_all()
        return {"run": command.run, "deleted": True}

    def _caller_and_service(self, command: AsCaller, name: str) -> tuple[Caller, Service]:
        if (caller := self._keys.caller(command)).sees_all:
            return caller, self._control.service(name)
        if not caller.may_know(name):
            raise Refused("denied", f"{caller.title} is not for the service {name!r}.", {"service": name})
        if name not in self._control.services:
            raise Refused("not_found", f"There is no service {name!r}.", {"service": name})
        return caller, self._control.services[name]

    async def _require_own(self, run: str, caller: str, service: Service) -> None:
        with self._threads.use(_thread_name(run)) as thread:
            about = await self._threads.find(thread)
        if (about.caller, about.service_id) != (caller, service.id):
            raise no_thread(run)

    async def _find(self, run: str, caller: Caller) -> Answer:
        """To a key or a caller, another's thread is as one that does not exist."""
        with self._threads.use(_thread_name(run)) as thread:
            about = await self._threads.find(thread)
            is_kept = about.service_id not in self._control.deleted
            is_own = caller.sees_all or about.caller == caller.id
            if is_kept and is_own and (found := await self._describe(run, await thread.run.act(_row))):
                return found
        raise no_thread(run)

    async def _describe(self, run: str, facts: Answer) -> Answer | None:
        """A thread's id and title are a caller's words, so they are kept only in its log."""
        if (commit := await self._threads.first_commit(run)) is None:
            return None
        first = {record["kind"]: record for record in reversed(commit.records)}
        if (opened := first.get("thread_opened")) is None:
            return None  # It is being erased, which begins with its first commit.
        api_key = self._control.key_of(opened["caller"])
        caller = api_key.name if api_key else opened["caller"]
        about = {"service": opened["service"], "thread": opened.get("thread"), "caller": caller}
        shown = {name: value for name, value in facts.items() if name not in ("service_id", "caller")}
        return {"run": run, **about, "title": first["task_posted"]["title"], **shown}


def _row(state: State, _: object) -> Answer:
    return listed(state) if state.thread else {}


def _thread_name(run: str) -> str:
    if not is_thread(run):
        raise no_thread(run)
    return run


def _require_sound(content: _Content) -> None:
    if not (content.input.strip() or content.images):
        raise Refused("invalid", "input: it must not be empty.", {"field": "input"})
    if any(image.ref for image in content.all_images):
        raise Refused("invalid", "images: give each one's `data` or `url`.", {"field": "images"})
