"""The gateway's hold on one process of a plugin, which it can always end, whatever the plugin is doing."""

import asyncio
import itertools
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field

from agents_run.serving import pipes
from agents_run.serving.pipes import Message
from felix_broker.core.inert import inert
from felix_broker.core.names import TOKEN_VARIABLES
from felix_gateway.plugins.installed import Installed, JobSpec, RouteSpec

LOAD_S = 30
_LOGGED_BYTES = 8_192
_LOG_PAUSE_S = 0.02

log = logging.getLogger("felix_gateway.plugins")

Api = Callable[[str, str, bytes | None], Awaitable[tuple[int, bytes]]]


class PluginFailed(Exception):
    """The message is for the broker's log, and not for a caller."""


@dataclass
class _Call:
    api: Api | None
    answer: asyncio.Future[Message] = field(default_factory=asyncio.Future)
    asking: set[asyncio.Task[None]] = field(default_factory=set)


class PluginProcess:
    def __init__(self, plugin: Installed, life_s: float = 0) -> None:
        """With `life_s`, it ends by itself after that long."""
        self.is_retired = False
        """It gets no further calls, and ends after those that it has."""
        self._plugin = plugin
        self._loading = _Call(None)
        self._calls = {0: self._loading}
        self._numbers = itertools.count(1)
        self._process: asyncio.subprocess.Process | None = None
        self._closing = asyncio.Event()
        # It outlasts the request that starts it, and must have nothing of that request's.
        self.running = asyncio.create_task(self._run(life_s), context=Context())

    async def declared(self) -> Message:
        """Raises `PluginFailed` unless it loads."""
        await asyncio.wait([self._loading.answer], timeout=LOAD_S)
        answer = self._loading.answer.result() if self._loading.answer.done() else {}
        if "routes" not in answer:
            self.is_retired = True
            self._closing.set()
            raise PluginFailed(answer.get("problem", f"it was still loading after {LOAD_S} s"))
        return answer

    async def call(self, message: Message, api: Api) -> Message:
        """Raises `PluginFailed`. Cancelling it retires the process, since nothing else is sure to stop the function."""
        call = self._calls[number := next(self._numbers)] = _Call(api)
        try:
            await self.declared()
            if self.running.done():
                raise PluginFailed("its process has ended")
            self._send({"id": number, **message})
            answer = await call.answer
        except asyncio.CancelledError:
            self.is_retired = True
            raise
        finally:
            del self._calls[number]
            for task in call.asking:
                task.cancel()
            if self.is_retired and len(self._calls) == 1:
                self._closing.set()
        if "problem" in answer:
            raise PluginFailed(answer["problem"])
        return answer

    async def aclose(self) -> None:
        self._closing.set()
        await asyncio.wait([self.running])

    async def _run(self, life_s: float) -> None:
        point, pipe, problem = self._plugin.point, asyncio.subprocess.PIPE, "its process could not start"
        command = (sys.executable, "-Pu", "-m", "felix_gateway.plugins.child", point.group, point.name, point.value)
        env = {name: value for name, value in os.environ.items() if name not in TOKEN_VARIABLES}
        try:
            process = self._process = await asyncio.create_subprocess_exec(
                *command, str(life_s), stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True
            )
            problem = f"its process ended with {await self._attend(process)}"
        except OSError as error:
            problem = f"{problem}: {error}"
        finally:
            self.is_retired = True
            for call in self._calls.values():
                if not call.answer.done():
                    call.answer.set_result({"problem": problem})

    async def _attend(self, process: asyncio.subprocess.Process) -> int:
        assert process.stdin and process.stdout and process.stderr
        logging_output = asyncio.create_task(self._log_output(process.stderr))
        endings = [asyncio.create_task(each) for each in (self._listen(process.stdout), self._closing.wait())]
        try:
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.is_retired = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.stdin.close()
            # A program that it started in a session of its own may hold the pipes open.
            exited = asyncio.create_task(process.wait())
            await asyncio.wait([logging_output, exited], timeout=1)
            for task in (*endings, logging_output, exited):
                task.cancel()
        return -signal.SIGKILL if process.returncode is None else process.returncode

    async def _listen(self, replies: asyncio.StreamReader) -> None:
        async for message in pipes.messages(replies):
            call = self._calls.get(message["id"])
            if "asked" not in message:
                if call and not call.answer.done():
                    call.answer.set_result(message)
            elif call and call.api:
                call.asking.add(task := asyncio.create_task(self._ask(call.api, message)))
                task.add_done_callback(call.asking.discard)
            else:
                over = (
                    b'{"error": {"code": "denied", "message": "That request or job is over, and so are its rights."}}'
                )
                self._send({"asked": message["asked"], "status": 403, "body": over})

    async def _ask(self, api: Api, message: Message) -> None:
        status, body = await api(message["method"], message["path"], message["body"])
        self._send({"asked": message["asked"], "status": status, "body": body})

    async def _log_output(self, output: asyncio.StreamReader) -> None:
        while data := await output.read(_LOGGED_BYTES):
            lines = data.decode(errors="replace").rstrip().splitlines()
            log.info("%s: %s", self._plugin.name, "\n  ".join(map(inert, lines)))
            # A plugin that floods its output is slowed, and the broker is not.
            await asyncio.sleep(_LOG_PAUSE_S)

    def _send(self, message: Message) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            with suppress(ConnectionError, RuntimeError):
                self._process.stdin.write(pipes.pack(message))


async def read_declarations(plugin: Installed, process: PluginProcess) -> None:
    """Fills in its routes and jobs, or its problem."""
    try:
        declared = await process.declared()
    except PluginFailed as failure:
        plugin.problem = str(failure)
    else:
        plugin.routes = [RouteSpec(**each) for each in declared["routes"]]
        plugin.jobs = [JobSpec(**each) for each in declared["jobs"]]
