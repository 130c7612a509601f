"""Somebody else's agent: the A2A SDK's own server on loopback, which does a repeated message again."""

import asyncio
import socket
from contextlib import asynccontextmanager

from agents_run.serving.a2a import quiet_sdk

quiet_sdk()

from a2a import types  # noqa: E402
from a2a.server.agent_execution import AgentExecutor  # noqa: E402
from a2a.server.request_handlers import DefaultRequestHandler  # noqa: E402
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes  # noqa: E402
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater  # noqa: E402
from starlette.applications import Starlette  # noqa: E402
from starlette.requests import Request  # noqa: E402

from agents_run.serving.server import serving  # noqa: E402


class Outside(AgentExecutor):
    """A message's text says what it does. `intercept(request)` may give a response in the server's place."""

    def __init__(self):
        self.messages, self.cancelled, self.requests = [], [], []
        self.go_on, self.intercept = asyncio.Event(), None

    @property
    def tokens(self):
        return [each.headers.get("authorization", "").removeprefix("Bearer ") for each in self.requests]

    @property
    def posts(self):
        return [each.method for each in self.requests].count("POST")

    @asynccontextmanager
    async def serving(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        where = types.AgentInterface(url=f"{self.url}/rpc", protocol_binding="JSONRPC", protocol_version="1.0")
        self.card = types.AgentCard(name="Billing", description="Knows invoices.", supported_interfaces=[where])
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), self.card)
        self._app = Starlette(routes=[*create_agent_card_routes(self.card), *create_jsonrpc_routes(handler, "/rpc")])
        async with serving(self, listener):
            try:
                yield self
            finally:
                self.go_on.set()

    async def __call__(self, scope, receive, send):
        self.requests.append(request := Request(scope, receive))
        instead = self.intercept and await self.intercept(request)
        await (instead or self._app)(scope, receive, send)

    async def execute(self, context, event_queue):
        self.messages.append(context.message)
        text, task = context.get_user_input(), TaskUpdater(event_queue, context.task_id, context.context_id)
        if text == "chat":
            reply = types.Message(message_id="m", role="ROLE_AGENT", parts=[types.Part(text="Just a message.")])
            return await event_queue.enqueue_event(reply)
        if not context.current_task:
            submitted = {"state": "TASK_STATE_SUBMITTED"}
            await event_queue.enqueue_event(types.Task(id=task.task_id, context_id=task.context_id, status=submitted))
        if text in ("ask", "fail"):
            ending = task.requires_input if text == "ask" else task.failed
            return await ending(task.new_agent_message([types.Part(text=f"I must {text}.")]))
        await task.start_work()
        if text == "hang":
            await self.go_on.wait()
        odd = {"huge": "x" * 5_000_000, "long": "y" * 50_000, "token": f"You sent {self.tokens[-1]}."}
        await task.add_artifact([types.Part(text=odd.get(text, f"Did {text}."))])
        return await task.complete()

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()
