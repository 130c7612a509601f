"""Refs for fields that are short enough to be in a record, yet crowd an answer.

Such a field is in no artifact, and reading must not write one. So its ref says where it lives, and works from any
process, for any agent that may read it there.
"""

from broker.core.errors import Refused
from felix_mcp.answers import Answer, as_text, shrunk
from felix_mcp.seat import Seat

GOAL = "run/goal"

_TASK_FIELDS = ("body", "result", "meta", "title", "after", "attempts", "why", "stuck_on")


def shrunk_task(task: Answer, room_bytes: int) -> Answer:
    """Takes a task or a claim."""
    task_id = task["id"] if "id" in task else task["task"]
    return shrunk(task, _TASK_FIELDS, lambda field: f"task/{field}/{task_id}", room_bytes)


async def read(seat: Seat, ref: str) -> str:
    match ref.split("/", 2):
        case ["run", "goal"]:
            return str((await seat.agent.status())["goal"])
        case ["task", field, task_id] if field in _TASK_FIELDS:
            task = vars((await seat.agent.task_list(tasks=[task_id]))[0])
            if f"{field}_ref" in task:
                return await seat.artifact(task[f"{field}_ref"])
            if field not in task:
                raise Refused("not_found", f"Task {task_id!r} is {task['status']}, and has no {field}.")
            return as_text(task[field])
        case _:
            return await seat.artifact(ref)
