"""A runner: keeps a process for each version that it serves, and claims as many turns as it has room for."""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import Collection
from contextlib import suppress
from weakref import WeakKeyDictionary

from agents_run.manifest.policy import PolicyFeed
from agents_run.runner import governing
from agents_run.runner.notices import log
from agents_run.services.version_process import VersionProcess
from agents_run.serving.pipes import Message
from agents_run.worker.cancelling import cancel_all
from felix_broker.client import turns
from felix_broker.client.admin import Admin
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.inert import inert
from felix_broker.core.wording import excerpt

JOBS = 512
JOBS_WITH_PROGRAMS = 32
"""For each version whose agents run programs, unless the runner is given a limit."""
DRAIN_S = 120

_WAIT_S = 1
_BUSY_WAIT_S = 0.05
_START_AGAIN_S = 10
_KEEP_IDLE_S = 10
_PROBLEM_CHARS = 240

Key = tuple[str, int]


class ServiceRunner:
    def __init__(self, admin: Admin, services: Collection[str], jobs: int | None) -> None:
        """With no `services` it serves all of the tenant's."""
        self.name = f"{socket.gethostname()[:64]}-{os.getpid()}-{secrets.token_hex(2)}"
        self.processes: dict[Key, VersionProcess] = {}
        self._admin, self._services, self._jobs = admin, services, jobs
        self._running: dict[Key, asyncio.Task[None]] = {}
        self._replaying: dict[Key, asyncio.Task[None]] = {}
        self._wanted: dict[Key, Message] = {}
        self._revision: str | None = None
        self._changed = asyncio.Event()
        self._token = ""
        self._policy = PolicyFeed()
        self._asking: list[asyncio.Task[None]] = []
        self._serials = WeakKeyDictionary[VersionProcess, int]()
        """Of the policy that each has been sent."""
        self.is_draining = self.has_started = self._is_cut_off = False

    async def start(self) -> None:
        """Returns once each version that takes traffic is ready, or has a problem."""
        self._token = (await self._admin.call("runner_token"))["token"]
        self._asking = [asyncio.create_task(governing.keep_asking(self._admin, self._policy, self._tell_policy))]
        await self._claim(0)
        while not all(each.is_ready or each.problem for each in self.processes.values()):
            await self._change(None)
        await self._claim(0)
        self.has_started = True

    async def work(self) -> None:
        """Returns after `drain`, once the turns in hand have ended or their time is up."""
        while not self.is_draining:
            try:
                await self._claim(_WAIT_S)
                self._tell_outage(None)
            except Unavailable as outage:
                self._tell_outage(outage)
                await asyncio.sleep(_BUSY_WAIT_S)
        for process in self.processes.values():
            process.send({"drain": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_S):
                while self.turns:
                    await self._change(None)

    def drain(self) -> None:
        self.is_draining = True

    @property
    def turns(self) -> int:
        return sum(each.turns for each in self.processes.values())

    async def aclose(self) -> None:
        await cancel_all([*self._asking, *self._running.values(), *self._replaying.values()])

    async def _claim(self, wait_s: float) -> None:
        if not any(map(self._room, self.processes.values())) and self.turns:
            await self._change(wait_s)
        rooms = {key: self._room(process) for key, process in self.processes.items()}
        ready = [
            {"service_id": key[0], "version": key[1], "room": rooms[key], "problem": _brief(process.problem)}
            | {"starting": not (process.is_ready or process.problem)}
            for key, process in self.processes.items()
        ]
        # A version that is starting or full may have room at any moment, which a long wait would hide from the broker.
        is_settled = all(rooms[key] or process.problem for key, process in self.processes.items())
        limit = 0 if self.is_draining else min((self._jobs or JOBS) - self.turns, limits.CLAIMS_PER_CALL)
        terms = {"limit": limit, "running": self.turns, "wait_s": wait_s if is_settled else min(wait_s, _BUSY_WAIT_S)}
        answer = await self._admin.call("turn_claim", runner=self.name, ready=ready, revision=self._revision, **terms)
        if "versions" in answer:
            # A push changes the revision too, so the very next turn has the new bundle.
            with suppress(Unavailable):
                await governing.ask(self._admin, self._policy)
            self._tell_policy()
        for ticket in answer["turns"]:
            process = self.processes[ticket["service_id"], ticket["version"]]
            if process not in self._serials:
                self._tell_policy()
            process.give(ticket)
        if "versions" in answer:
            self._revision = answer["revision"]
            served = [each for each in answer["versions"] if not self._services or each["service"] in self._services]
            self._wanted = {(each["service_id"], each["version"]): each for each in served}
            for process in self.processes.values():
                process.send({"erased": answer["erased"]})
        self._keep_processes()

    def _tell_policy(self) -> None:
        """A version's process has no admin token. It takes no step unless it has heard this lately."""
        for process in self.processes.values():
            if process.is_ready and (told := self._policy.tell(self._serials.get(process))):
                self._serials[process] = told.get("serial", 0)
                process.send({"policy": told})

    def _room(self, process: VersionProcess) -> int:
        most = self._jobs or (JOBS_WITH_PROGRAMS if process.runs_programs else JOBS)
        return min(process.room(most), (self._jobs or JOBS) - self.turns)

    def _keep_processes(self) -> None:
        for key, process in list(self.processes.items()):
            rested_s = time.monotonic() - process.changed_at
            if key not in self._wanted and not process.turns and rested_s > _KEEP_IDLE_S:
                process.is_ready = False
                self._running[key].cancel()
            if self._running[key].done() and (
                key not in self._wanted or rested_s > _START_AGAIN_S or not process.problem
            ):
                told = self.processes.pop(key).problem
                del self._running[key]
                if key in self._wanted:
                    self._start(key, told)
        for key in self._wanted.keys() - self.processes.keys():
            self._start(key, None)
        canaries = {key for key, version in self._wanted.items() if version.get("replays")}
        for key, replaying in list(self._replaying.items()):
            if replaying.done():
                del self._replaying[key]
            elif key not in canaries and not replaying.cancelling():
                replaying.cancel()
        for key in canaries - self._replaying.keys():
            self._replaying[key] = asyncio.create_task(self._replay(self._wanted[key]))

    async def _replay(self, version: Message) -> None:
        """Continuous evals have a process of their own, so that they take no time from the turns of callers."""
        told = None
        while True:
            process = VersionProcess(version, lambda: None)
            await process.run(version | {"token": self._admin.token}, "agents_run.evals.continuous_main")
            if (problem := inert(process.problem or "")) != told:
                log.warning("Turns cannot be replayed through the canary of %s: %s", version["service"], problem)
            told = problem
            await asyncio.sleep(_START_AGAIN_S)

    def _start(self, key: Key, problem: str | None) -> None:
        process = self.processes[key] = VersionProcess(self._wanted[key], self._changed.set)
        process.problem = problem
        self._running[key] = asyncio.create_task(self._run(process))

    async def _run(self, process: VersionProcess) -> None:
        version, told = process.version, process.problem
        title = f"{version['service']}, version {version['version']}"
        try:
            content = await turns.files_of(self._admin, version["files"])
            url = os.environ.get("FELIX_URL") or self._admin.identity.url
            await process.run(version | {"content": content, "token": self._token, "url": url, "title": title})
        except (Refused, Unavailable, OSError) as error:
            process.fail(str(error))
        if process.problem != told:
            log.warning("%s cannot be served: %s", title, inert(process.problem or ""))

    async def _change(self, timeout_s: float | None) -> None:
        self._changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._changed.wait()

    def _tell_outage(self, outage: Unavailable | None) -> None:
        if bool(outage) != self._is_cut_off:
            log.warning("%s", f"{outage} This runner waits for it." if outage else "The broker is serving again.")
        self._is_cut_off = bool(outage)


def _brief(problem: str | None) -> str | None:
    return problem and excerpt(problem, _PROBLEM_CHARS)
