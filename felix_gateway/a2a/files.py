"""The files that a task's agents have saved with `attach`, as its artifacts."""

from a2a import types

from agents_run.tools.attachments import Attachment, attachment_in, load
from felix_broker.client.agent import Agent
from felix_broker.core import limits
from felix_gateway.a2a.tasks import LoggedTask

FILE_BYTES = 2 * limits.MIB
"""Of all a task's files together. They travel inside its JSON."""


async def files_of(operator: Agent, task: LoggedTask) -> list[types.Artifact]:
    """For a task that is done. A file that is attached again under its name replaces the one before."""
    files, room = list[types.Artifact](), FILE_BYTES
    for number, each in enumerate(await _attached(operator, task), 1):
        if each["bytes"] <= room:
            room -= each["bytes"]
            part = types.Part(raw=await load(operator, each), filename=each["name"], media_type=each["media_type"])
        else:
            problem = f"A task's files may have {FILE_BYTES:,} bytes in all. An operator can download it."
            part = types.Part(text=f"[The file {each['name']}, of {each['bytes']:,} bytes, is left out. {problem}]")
        files.append(types.Artifact(artifact_id=f"file-{number}", name=each["name"], parts=[part]))
    return files


async def _attached(operator: Agent, task: LoggedTask) -> list[Attachment]:
    found, is_own = dict[str, Attachment](), False
    async for record in operator.log(task.turns[0]["accepted"]):
        # While its first turn waited, the thread was still at work on another task.
        if record["kind"] == "turn_started":
            is_own = record["root"] >= task.turns[0]["turn"]
        elif is_own and record["kind"] == "tool_call" and record["tool"] == "attach":
            if attachment := attachment_in(record.get("meta", {})):
                found[attachment["name"]] = attachment
        elif record["offset"] >= task.last["ended"]:
            break
    return list(found.values())
