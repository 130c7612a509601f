"""The process of one plugin: it says what the plugin declares, and then calls its functions as the gateway asks."""

import asyncio
import inspect
import itertools
import json
import os
import signal
import sys
import threading
import traceback
from functools import partial
from importlib.metadata import EntryPoint
from typing import Any

import msgpack

from agents_run.serving import pipes
from agents_run.serving.pipes import Message
from agents_run.serving.plugins import Plugin, PluginApi, PluginCaller, PluginJob, PluginRequest, PluginResponse
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_gateway.plugins.installed import GROUP

ANSWER_BYTES = 4 * limits.MIB
_PROBLEM_CHARS = 500


class _Child:
    def __init__(self, replies: int) -> None:
        self._replies = os.fdopen(replies, "wb")
        self._plugin = Plugin()
        self._calls: set[asyncio.Task[None]] = set()
        self._asked: dict[int, asyncio.Future[Message]] = {}
        self._numbers = itertools.count()

    def load(self, point: EntryPoint) -> bool:
        try:
            found = point.load()
            if point.group != GROUP:
                found = _registered(point)
            if not isinstance(found, Plugin):
                raise TypeError(f"{point.value} is not a Plugin. Write its entry point as module:variable")
        except BaseException as error:
            self._send({"id": 0, "problem": _explained(error)})
            return False
        self._plugin = found
        self._send({"id": 0, "routes": found._routes, "jobs": found._jobs})
        return True

    def hear(self, message: Message) -> None:
        if "asked" not in message:
            self._calls.add(task := asyncio.create_task(self._call(message)))
            task.add_done_callback(self._calls.discard)
        elif (waiting := self._asked.pop(message["asked"], None)) and not waiting.done():
            waiting.set_result(message)

    async def _call(self, message: Message) -> None:
        api = PluginApi(partial(self._ask, message["id"]))
        try:
            if "job" in message:
                await self._result(message["key"], PluginJob(api, **message["job"]))
                answer = {}
            else:
                request = PluginRequest(PluginCaller(**message["caller"]), api, **message["request"])
                answer = _as_answer(await self._result(message["key"], request))
        except Refused as refusal:
            answer = {"refused": json.dumps([refusal.code, refusal.message, refusal.details], default=str)}
        except BaseException as error:
            answer = {"problem": _explained(error)}
        self._send({"id": message["id"], **answer})

    async def _result(self, key: str, argument: object) -> object:
        function = self._plugin._functions[key]
        is_async = inspect.iscoroutinefunction(function)
        result = function(argument) if is_async else await asyncio.to_thread(function, argument)
        return await result if inspect.isawaitable(result) else result

    async def _ask(self, call: int, method: str, path: str, body: bytes | None) -> tuple[int, bytes]:
        if len(body or b"") > ANSWER_BYTES:
            raise Refused("too_large", f"A plugin may send at most {ANSWER_BYTES:,} bytes at once.")
        answer = self._asked[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
        self._send({"id": call, "asked": number, "method": method, "path": path, "body": body})
        return (await answer)["status"], answer.result()["body"]

    def _send(self, message: Message) -> None:
        self._replies.write(pipes.pack(message))
        self._replies.flush()


def _registered(point: EntryPoint) -> Plugin:
    """A set of tools, a pattern or a guard is only checked here. It is a runner that uses it."""
    from agents_run.patterns.registry import _patterns
    from agents_run.tools.guards import guards
    from agents_run.tools.registry import tool_sets

    registries: dict[str, Any] = {"tools": tool_sets, "patterns": _patterns, "guards": guards}
    registries[point.group.rpartition(".")[2]].find(point.name)
    return Plugin()


def _as_answer(result: object) -> Message:
    from pydantic_core import to_json

    if not isinstance(result, PluginResponse):
        result = PluginResponse(to_json(result, inf_nan_mode="null"), content_type="application/json")
    body = result.body.encode() if isinstance(result.body, str) else result.body
    if len(body) > ANSWER_BYTES:
        raise ValueError(f"an answer may have at most {ANSWER_BYTES:,} bytes")
    return {"body": body, "status": int(result.status), "content_type": result.content_type}


def _explained(error: BaseException) -> str:
    traceback.print_exception(error)
    return f"{type(error).__name__}: {error}"[:_PROBLEM_CHARS].encode(errors="replace").decode()


def _read(requests: int, child: _Child, loop: asyncio.AbstractEventLoop) -> None:
    """In a thread, so that a plugin which blocks still ends with the broker, and all that it started."""
    try:
        for message in msgpack.Unpacker(os.fdopen(requests, "rb", 0)):
            loop.call_soon_threadsafe(child.hear, message)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


def _main(group: str, name: str, value: str, life_s: str) -> None:
    # The kernel ends a job on time even if its broker is frozen, so another broker may count on that.
    signal.setitimer(signal.ITIMER_REAL, float(life_s))
    requests, replies = pipes.private_pipes()
    child, loop = _Child(replies), asyncio.new_event_loop()
    threading.Thread(target=_read, args=(requests, child, loop), daemon=True).start()
    if child.load(EntryPoint(name, value, group)):
        loop.run_forever()


if __name__ == "__main__":
    _main(*sys.argv[1:])
