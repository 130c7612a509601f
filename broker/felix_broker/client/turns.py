"""Beginning a turn, and following it to its end. The gateway and the command line both do it through here."""

from __future__ import annotations

import io
import secrets
import zlib
from collections.abc import AsyncIterator
from typing import IO, Any, NamedTuple, cast

from felix_broker.client import texts, typed
from felix_broker.client.channel import Answer
from felix_broker.client.connection import Connection
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.wire.envelopes import pack

_PIECE_BYTES = 256 * limits.KIB
_RESTARTS = 3
_FOLLOW_WAIT_S = 8
_KEPT = ("run", "turn", "status", "version", "variant", "created_ms", "usage")


class Position(NamedTuple):
    """How much of an answer a stream has sent."""

    chars: int = 0
    checksum: int = 0

    def after(self, text: str) -> Position:
        return Position(self.chars + len(text), zlib.crc32(text.encode(), self.checksum))


class Progress(NamedTuple):
    turn: typed.TurnState
    text: str
    """More of the answer, if there is any."""
    position: Position
    is_quiet: bool
    """It only says that nothing has happened for some seconds."""


def has_ended(turn: typed.TurnState) -> bool:
    return turn["status"] not in ("waiting", "running", "approval")


def as_state(answer: Answer) -> typed.TurnState:
    error = {"code": answer["code"], "message": answer["reason"]} if "code" in answer else None
    more = {"output": answer.get("result"), "error": error, "approvals": answer.get("approvals", [])}
    asked = {"input": answer["body"]} if "body" in answer else {}
    return cast("typed.TurnState", {name: answer[name] for name in _KEPT} | more | asked)


async def send_content(admin: Connection, op: str, content: IO[bytes], **arguments: Any) -> Answer:
    """For a command whose content may not fit in one message. A broker that restarts loses the pieces."""
    for restarts in range(_RESTARTS + 1):
        content.seek(0)
        upload, offset, piece = secrets.token_hex(8), 0, content.read(_PIECE_BYTES)
        try:
            while following := content.read(_PIECE_BYTES):
                await admin.call("upload_put", upload=upload, offset=offset, data=piece)
                offset, piece = offset + len(piece), following
            last = {"content": piece, "upload": upload if offset else None, "offset": offset}
            return await admin.call(op, **arguments, **last)
        except Refused as refusal:
            if refusal.code != "upload_lost" or restarts == _RESTARTS:
                raise
    raise AssertionError


async def submit(admin: Connection, service: str, content: dict[str, Any], **terms: Any) -> typed.TurnState:
    """`content` has the `input`, and the fields of a `Request`. Once this returns, the turn will get its one answer."""
    try:
        packed = pack(content)
    except (ValueError, OverflowError) as error:
        raise Refused("invalid", f"The request is not plain JSON data in valid Unicode: {error}.") from None
    if admin.masker.suspects(packed):
        packed = pack(admin.masker.mask_all(content))
    if len(packed) > limits.TURN_BYTES:
        raise Refused("too_large", f"A turn may have at most {limits.TURN_BYTES:,} bytes, and has {len(packed):,}.")
    terms["key"] = terms.get("key") or secrets.token_hex(12)
    return as_state(await send_content(admin, "turn_submit", io.BytesIO(packed), service=service, **terms))


async def follow(operator: Connection, number: int, position: Position | None = None) -> AsyncIterator[Progress]:
    """Yields at once, then at each change and every few seconds, and last at the turn's end.

    With a `position` it gives the answer from there as it is written. It raises `Refused` if what was sent so far
    turns out to be no part of the answer.
    """
    status, is_streaming, position = None, position is not None, position or Position()
    while True:
        had = position._asdict() if is_streaming else {}
        answer = await operator.call("turn_follow", turn=number, status=status, wait_s=_FOLLOW_WAIT_S, **had)
        await operator._load([answer], "result", "remarks")
        turn, text = as_state(answer), answer.get("text", "")
        if is_streaming and turn["output"] is not None:
            whole = answer.get("remarks", "") + turn["output"]
            answer["diverged"] = Position().after(whole[: position.chars]) != position
            text = whole[position.chars :]
        if answer.get("diverged"):
            message = "The answer was begun again, and what was sent of it cannot be continued. Ask again."
            raise Refused("stream_broken", message, {"run": turn["run"], "turn": number})
        position = position.after(text)
        yield Progress(turn, text, position, is_quiet=status == turn["status"] and not text)
        status = turn["status"]
        if has_ended(turn):
            return


async def all_turns(operator: Connection, *fields: str) -> list[Answer]:
    """With these further texts loaded."""
    found, cursor = list[Answer](), 0
    while cursor is not None:
        page = await operator.call("turn_list", cursor=cursor)
        found, cursor = found + page["turns"], page["cursor"]
    await operator._load(found, "body", "result", *fields)
    return found


async def finish(runner: Connection, task: str, fence: int, result: str, remarks: str = "", **more: Any) -> None:
    said = await texts.text_argument(runner._channel, "result", result)
    said |= await texts.text_argument(runner._channel, "remarks", remarks)
    with runner.session.ending([about := {"task": task, "fence": fence}]):
        await runner.call("turn_finish", **about, **said, **more)


async def files_of(admin: Connection, ref: str) -> bytes:
    """A version's, as they are stored."""
    data = bytearray()
    while True:
        answer = await admin.call("service_files", ref=ref, offset=len(data))
        data += answer["data"]
        if len(data) >= answer["bytes"] or not answer["data"]:
            return bytes(data)
