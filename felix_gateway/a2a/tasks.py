"""An A2A task, as a thread's log has it: a turn, and each turn after it that answers its question."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from a2a import types
from a2a.types import TaskState
from a2a.utils.errors import TaskNotFoundError
from google.protobuf.timestamp_pb2 import Timestamp  # type: ignore[import-untyped]

from felix_broker.client.channel import Answer
from felix_gateway.a2a.messages import answer_part

ANSWER = "answer"
"""The id of the artifact that holds a task's answer."""
STATES = {
    "waiting": TaskState.TASK_STATE_SUBMITTED,
    "running": TaskState.TASK_STATE_WORKING,
    "approval": TaskState.TASK_STATE_WORKING,
    "question": TaskState.TASK_STATE_INPUT_REQUIRED,
    "done": TaskState.TASK_STATE_COMPLETED,
    "failed": TaskState.TASK_STATE_FAILED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
}
_ENDS = (TaskState.TASK_STATE_COMPLETED, TaskState.TASK_STATE_FAILED, TaskState.TASK_STATE_CANCELED)
_ID = re.compile(r"(thr_[0-9a-f]{26})-([1-9][0-9]{0,3})")
_DIGEST = re.compile(r" [0-9a-f]{16}$")
_APPROVAL = "A call waits for a person's approval."
_WITHDRAWN = "The question was withdrawn: the task was cancelled, or another took its place in this context."


@dataclass
class LoggedTask:
    context: str
    turns: list[Answer]
    """As `turn_list` gives them."""
    files: list[types.Artifact] = field(default_factory=list)

    @property
    def id(self) -> str:
        return task_id(self.last["run"], self.turns[0]["turn"])

    @property
    def last(self) -> Answer:
        return self.turns[-1]

    @property
    def state(self) -> TaskState:
        status = self.last["status"]
        return STATES["cancelled" if status == "question" and not self.last["asking"] else status]

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDS

    @property
    def is_asking(self) -> bool:
        return self.state == TaskState.TASK_STATE_INPUT_REQUIRED

    @property
    def time_ms(self) -> int:
        return int(self.last["ended_ms"] or self.last["created_ms"])

    def status(self) -> types.TaskStatus:
        last, time = self.last, Timestamp()
        time.FromMilliseconds(self.time_ms)
        said = {"question": last.get("result") if last["asking"] else _WITHDRAWN, "approval": _APPROVAL}
        text = said.get(last["status"], last.get("reason"))
        message = self._reply(last, text, "" if self.is_asking else "-status") if text else None
        return types.TaskStatus(state=self.state, timestamp=time, message=message)

    def artifacts(self) -> list[types.Artifact]:
        if self.last["status"] != "done" or (self.files and not self.last["result"].strip()):
            return self.files
        return [answer(answer_part(self.last["result"])), *self.files]

    def metadata(self) -> dict[str, object]:
        spent = sum(each["usage"]["microusd"] for each in self.turns)
        about = {name: self.last[name] for name in ("run", "turn", "version", "code") if name in self.last}
        return about | {"spentMicrousd": spent}

    def whole(self) -> types.Task:
        history = list[types.Message]()
        for turn in self.turns:
            history.append(self._message(_DIGEST.sub("", turn["key"]), types.Role.ROLE_USER, turn["body"]))
            if turn["status"] == "question":
                history.append(self._reply(turn, turn["result"]))
        return types.Task(
            id=self.id,
            context_id=self.context,
            status=self.status(),
            artifacts=self.artifacts(),
            history=history,
            metadata=self.metadata(),
        )

    def _reply(self, turn: Answer, text: str, suffix: str = "") -> types.Message:
        return self._message(task_id(turn["run"], turn["turn"]) + suffix, types.Role.ROLE_AGENT, text)

    def _message(self, name: str, role: types.Role, text: str) -> types.Message:
        parts = [types.Part(text=text)]
        return types.Message(message_id=name, context_id=self.context, task_id=self.id, role=role, parts=parts)


def answer(part: types.Part) -> types.Artifact:
    return types.Artifact(artifact_id=ANSWER, name=ANSWER, parts=[part])


def key_of(message_id: str, content: object) -> str:
    """A turn's idempotency key. Some clients give different messages one id, so only the same content is a repeat."""
    return f"{message_id} {hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]}"


def task_id(run: str, turn: int) -> str:
    return f"{run}-{turn}"


def place_of(task: str) -> tuple[str, int]:
    """Its thread's run, and its first turn."""
    if (found := _ID.fullmatch(task)) is None:
        raise TaskNotFoundError
    return found[1], int(found[2])


def tasks_in(context: str, turns: Sequence[Answer]) -> list[LoggedTask]:
    """`turns` are consecutive. The first is taken to begin a task."""
    tasks = list[LoggedTask]()
    for turn in turns:
        before = tasks[-1].last if tasks else None
        if before and before["status"] == "question" and turn.get("follows") in (None, before["turn"]):
            tasks[-1].turns.append(turn)
        else:
            tasks.append(LoggedTask(context, [turn]))
    return tasks
