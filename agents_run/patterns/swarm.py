"""What a pattern works with. Every method is safe to repeat, which is all that resuming takes."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from pydantic import BaseModel, ValidationError

from agents_run.manifest.schema import Manifest
from agents_run.surrogates import mended_json
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Task
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.names import suggest

M = TypeVar("M", bound=BaseModel)

_TITLE_CHARS = 200
_TRIES_AT_A_SHAPE = 3


class PostOptions(TypedDict, total=False):
    after: Sequence[str]
    instructions: str | None
    schema: Mapping[str, Any] | None
    gives: Literal["answer", "draft"] | None
    plans: bool


class Swarm:
    def __init__(self, manifest: Manifest, text: str, client: Agent, members: Mapping[str, Agent]) -> None:
        self.manifest = manifest
        self.input = text or manifest.goal
        self.client = client
        """The run's operator."""
        self._members = members
        self._prefix = ""
        """In a thread each turn has its own, or the second would find the first one's answer."""
        self._has_a_caller = False

    def others(self, *taken: str | None) -> list[str]:
        """The manifest's agents apart from these, or all of them if that leaves none."""
        return [name for name in self.manifest.agents if name not in taken] or list(self.manifest.agents)

    def roster(self, agents: Sequence[str]) -> str:
        return "\n".join(f"- {name}: {self.manifest.agents[name].description or 'no description'}" for name in agents)

    async def post(
        self,
        task: str,
        agent: str,
        title: str,
        body: str | None = None,
        *,
        after: Sequence[str] = (),
        instructions: str | None = None,
        schema: Mapping[str, Any] | None = None,
        gives: Literal["answer", "draft"] | None = None,
        plans: bool = False,
    ) -> str:
        """Gives `agent` a task with this id, unless the run has it. The body is by default the input.

        In a service, the task that `gives` the answer is streamed to the caller. It and any draft that may become the
        answer are held to the format that the caller asked for. One that `plans` is shown the procedures that fit.
        """
        if agent not in self.manifest.agents:
            raise Refused("not_found", f"The manifest has no agent {agent!r}.{suggest(agent, self.manifest.agents)}")
        given = {"instructions": instructions, "output_schema": schema}
        meta: dict[str, Any] = {name: value for name, value in given.items() if value}
        meta |= {"gives": gives} if gives and self._has_a_caller else {}
        meta |= {"plans": True} if plans and self.manifest.memory else {}
        spec = {
            "id": self._id(task),
            "queue": agent,
            "title": " ".join(title.split())[:_TITLE_CHARS] or task,
            "body": self.input if body is None else body,
            "after": list(map(self._id, after)),
            "meta": meta,
            # The agent's own limit ends a task, and that one does not count the wait for a person.
            "timeout_s": limits.TIMEOUT_S,
        }
        try:
            await self.client.task_post([spec])
        except Refused as refusal:
            # A description was edited before this resume. The task stands as it was posted.
            if refusal.code != "conflict":
                raise
        return self._id(task)

    async def has(self, task: str) -> bool:
        """Whether the run has a task with this id."""
        return await task_status(self.client, self._id(task)) is not None

    async def result(self, task: str) -> str:
        """Waits for a task. If it cannot finish, the swarm ends with the cause."""
        return (await self._finished(self._id(task))).result or ""

    async def ask(
        self, task: str, agent: str, title: str, body: str | None = None, **details: Unpack[PostOptions]
    ) -> str:
        """`post`, then `result`."""
        return await self.result(await self.post(task, agent, title, body, **details))

    async def ask_for(
        self, shape: type[M], task: str, agent: str, title: str, body: str | None = None, **details: Unpack[PostOptions]
    ) -> M:
        """As `ask`, for JSON of this shape. A result that does not fit is asked for again, under a new id."""
        body, complaint = self.input if body is None else body, ""
        details["schema"] = shape.model_json_schema()
        for number in range(1, _TRIES_AT_A_SHAPE + 1):
            task_id = task if number == 1 else f"{task}-try-{number}"
            text = await self.ask(task_id, agent, title, body + complaint, **details)
            try:
                return shape.model_validate_json(mended_json(text))
            except ValidationError as error:
                first = error.errors()[0]
                reason = f"{'.'.join(map(str, first['loc'])) or 'result'}: {first['msg']}"
                complaint = f"\n\nAn earlier answer did not fit the schema ({reason})."
        message = f"{agent} never answered {task!r} with the JSON asked for ({reason}). Mend it, and start a new run."
        raise Refused("bad_result", message, {"task": task})

    async def note(self, key: str, value: str) -> None:
        """Sets an entry of the board."""
        await put_entry(self.client, key, value)

    async def announce(self, task: str) -> None:
        """Sends a task's result to everybody, as a message from the agent that did it."""
        task = self._id(task)
        done, key = await self._finished(task), f"swarm/announced/{task}"
        if not (await self.client.board_get(key)).version:
            # As the log holds it, so that a long result is named and not uploaded again.
            [logged] = (await self.client.call("task_wait", tasks=[task]))["tasks"]
            body = {"body": logged.get("result"), "body_ref": logged.get("result_ref")}
            sent = await self._members.get(done.agent or "", self.client).call("message_send", to="*", **body)
            await self.note(key, str(sent["id"]))

    def _id(self, task: str) -> str:
        return self._prefix + task.removeprefix(self._prefix)

    async def _finished(self, task_id: str) -> Task:
        while True:
            [task] = await self.client.task_wait(task_id)
            if task.status == "done":
                return task
            if task.stuck_on:
                await self._finished(task.stuck_on)
            elif task.status in ("dead", "cancelled"):
                # Asked for by its id, a task has its reasons whole.
                attempts = (await self.client.task_list(tasks=[task.id]))[0].attempts
                cause = attempts[-1].get("reason") or attempts[-1]["cause"] if attempts else "It was never tried."
                raise Refused(f"task_{task.status}", f"Task {task.id!r} is {task.status}: {cause}", {"task": task.id})
            elif (await self.client.run_show())["ended"]:
                raise Refused("run_ended", "The run was ended before it had an output.")


async def task_status(client: Agent, task: str) -> str | None:
    """None if the run has no such task."""
    try:
        return (await client.task_list(tasks=[task], brief=True))[0].status
    except Refused as refusal:
        if refusal.code != "not_found":
            raise
        return None


async def put_entry(client: Agent, key: str, value: str) -> None:
    entry = await client.board_get(key)
    if entry.value != value:
        await client.board_put(key, value, entry.version)
