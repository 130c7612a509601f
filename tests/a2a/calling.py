"""The A2A SDK's own client, with a token."""

import json
import uuid
from contextlib import asynccontextmanager

from agents_run.serving.a2a import quiet_sdk

quiet_sdk()

from a2a import types  # noqa: E402
from a2a.client import ClientConfig, create_client  # noqa: E402

from tests.support.provider import Reply  # noqa: E402
from tests.support.run import eventually  # noqa: E402


class Caller:
    def __init__(self, plain, streaming):
        self.sdk, self._streaming = plain, streaming

    async def send(self, *parts, wait=True, **fields):
        [reply] = [each async for each in self.sdk.send_message(request(*parts, wait=wait, **fields))]
        return reply.task

    def stream(self, *parts, **fields):
        return self._streaming.send_message(request(*parts, **fields))

    def subscribe(self, task):
        return self._streaming.subscribe(types.SubscribeToTaskRequest(id=task.id))

    async def get(self, task, **more):
        return await self.sdk.get_task(types.GetTaskRequest(id=task.id, **more))

    async def cancel(self, task):
        return await self.sdk.cancel_task(types.CancelTaskRequest(id=task.id))

    async def list(self, **filters):
        return await self.sdk.list_tasks(types.ListTasksRequest(**filters))

    async def until(self, task, wanted):
        async def reached():
            return now if state(now := await self.get(task)) == wanted else None

        return await eventually(reached, f"the task is {wanted}")


@asynccontextmanager
async def calling(desk, service="support", token=None, binding="JSONRPC"):
    async with desk.http(token) as http:
        configs = [
            ClientConfig(each, httpx_client=http, supported_protocol_bindings=[binding]) for each in (False, True)
        ]
        yield Caller(*[await create_client(f"{desk.url}/a2a/{service}", each) for each in configs])


def request(*parts, wait=True, **fields):
    parts = [types.Part(text=each) if isinstance(each, str) else each for each in parts]
    message = types.Message(**{"message_id": uuid.uuid4().hex, "role": "ROLE_USER", "parts": parts} | fields)
    return types.SendMessageRequest(message=message, configuration={"return_immediately": not wait})


def state(holder):
    return types.TaskState.Name(holder.status.state).removeprefix("TASK_STATE_").lower()


def said(holder):
    return holder.status.message.parts[0].text


def answer(task):
    return task.artifacts[0].parts[0].text


def assembled(events):
    """The answer that a client has after a stream's events."""
    text = ""
    for update in (each.artifact_update for each in events if each.HasField("artifact_update")):
        text = text * update.append + update.artifact.parts[0].text
    return text


def calls(*script):
    """A model that makes these calls, and then answers with all their results."""

    def respond(request):
        done = len(request.tool_results)
        return Reply(calls=[script[done]]) if done < len(script) else Reply("\n".join(results_in(request)))

    return respond


def results_in(request):
    return [json.loads(each)["error"] if each.startswith('{"error":') else each for each in request.tool_results]
