"""Refs for fields that are short enough to be in a record, yet crowd an answer.

Such a field is in no artifact, and reading must not write one. So its ref says where it lives, and works from any
process, for any agent that may read it there.
"""

import re

from felix_broker.client.dicts import AgentStatus
from felix_broker.core.errors import Refused
from felix_mcp.answers import Answer, as_text, shrunk
from felix_mcp.caller import Caller

_TASK_FIELDS = ("body", "result", "meta", "title", "after", "leases", "attempts", "why", "stuck_on")


def shrunk_task(task: Answer, room_bytes: int) -> Answer:
    """Takes a task or a claim."""
    task_id = task["id"] if "id" in task else task["task"]
    task = {"author" if name == "by" else name: value for name, value in task.items()}
    return shrunk(task, _TASK_FIELDS, lambda field: f"task/{field}/{task_id}", room_bytes)


def shrunk_entry(entry: Answer, room_bytes: int) -> Answer:
    return shrunk(entry, ["value"], lambda _: f"board/{entry['version']}/{entry['key']}", room_bytes)


def shrunk_message(message: Answer, room_bytes: int) -> Answer:
    return shrunk(message, ["body"], lambda _: f"message/{message['id']}", room_bytes)


def shrunk_reply(reply: Answer, room_bytes: int) -> Answer:
    """Found by its question, since a reply that was read ahead of older mail is in no page of the inbox."""
    return shrunk(reply, ["body"], lambda _: f"reply/{reply['reply_to']}", room_bytes)


def grant_lines(status: AgentStatus) -> list[str]:
    """Each action that a tool can use, with its patterns unless it applies to everything."""
    grants = {action: patterns for action, patterns in status["grants"].items() if action != "spend.write"}
    return [action if "**" in patterns else f"{action}: {', '.join(patterns)}" for action, patterns in grants.items()]


async def read(caller: Caller, ref: str) -> str:
    match ref.split("/", 2):
        case ["run", "goal"]:
            return str((await caller.agent.status())["goal"])
        case ["run", "grants"]:
            return as_text(grant_lines(await caller.agent.status()))
        case ["board", version, key] if _is_offset(version):
            entry = vars(await caller.agent.board_get(key))
            if entry["version"] != int(version):
                raise Refused("conflict", f"{key!r} has changed since version {version}. Call board_get again.")
            return await _text(caller, entry, "value")
        case ["message", message] if _is_offset(message):
            found = (await caller.agent.call("message_read", after=int(message) - 1, limit=1))["messages"]
            if not found or found[0]["id"] != int(message):
                raise Refused("not_found", f"Message {message} is not in your inbox.")
            return await _text(caller, found[0], "body")
        case ["reply", question] if _is_offset(question):
            found = (await caller.agent.call("message_reply", message=int(question)))["reply"]
            if not found:
                raise Refused("not_found", f"Message {question} has no reply.")
            return await _text(caller, found[0], "body")
        case ["task", field, task_id] if field in _TASK_FIELDS:
            task = vars((await caller.agent.task_list(tasks=[task_id]))[0])
            if field not in task and f"{field}_ref" not in task:
                raise Refused("not_found", f"Task {task_id!r} is {task['status']}, and has no {field}.")
            return await _text(caller, task, field)
        case _:
            return await caller.artifact(ref)


def _is_offset(text: str) -> bool:
    return re.fullmatch(r"[1-9][0-9]{0,14}", text) is not None


async def _text(caller: Caller, item: Answer, field: str) -> str:
    return await caller.artifact(item[f"{field}_ref"]) if f"{field}_ref" in item else as_text(item[field])
