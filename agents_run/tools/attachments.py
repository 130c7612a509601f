"""Files on the log. An artifact is text, so a file is stored as Base64, and the call's `meta` says what it is."""

import base64
import mimetypes
from collections.abc import Mapping
from typing import Any, TypedDict, cast

from agents_run.tools.tool import Call
from felix_broker.client.agent import Agent
from felix_broker.core import limits

ATTACHMENT_BYTES = 32 * limits.MIB
_SEEN = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Attachment(TypedDict):
    name: str
    ref: str
    bytes: int
    media_type: str


class LoggedAttachment(Attachment):
    id: int
    """The offset of the call that attached it."""
    agent: str
    task: str


async def store(agent: Agent, call: Call, name: str, data: bytes, *, shown: bool = False) -> Attachment:
    """If it is to be `shown`, the model gets to see it too."""
    ref = await agent.artifact_put(base64.b64encode(data).decode())
    kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
    attachment = Attachment(name=name, ref=ref, bytes=len(data), media_type=kind)
    call.meta.update({"attachment": attachment} | ({"shown": True} if shown else {}))
    return attachment


async def load(agent: Agent, attachment: Attachment) -> bytes:
    return base64.b64decode(await agent.artifact_get(attachment["ref"]))


async def attachments_of(run: Agent) -> list[LoggedAttachment]:
    return [
        LoggedAttachment(id=record["offset"], agent=record["by"] or "", task=record.get("task", ""), **attachment)
        async for record in run.log()
        if record["kind"] == "tool_call" and (attachment := attachment_in(record.get("meta", {})))
    ]


def attachment_in(meta: Mapping[str, Any]) -> Attachment | None:
    """Any tool may put what it likes in `meta`."""
    given = meta.get("attachment")
    kinds = {"name": str, "ref": str, "bytes": int, "media_type": str}
    fits = isinstance(given, dict) and all(isinstance(given.get(name), kind) for name, kind in kinds.items())
    return cast("Attachment", {name: given[name] for name in kinds}) if given and fits else None


def image_in(meta: Mapping[str, Any]) -> Attachment | None:
    attachment = attachment_in(meta)
    return attachment if attachment and meta.get("shown") and attachment["media_type"] in _SEEN else None
