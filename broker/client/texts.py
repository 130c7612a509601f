"""Moves long text into artifacts and back."""

import hashlib
from typing import Any

from broker.client.channel import Channel
from broker.core import limits
from broker.core.errors import Refused, Unavailable

_CHUNK_BYTES = 256 * limits.KIB
_RESTARTS = 5


def encode(field: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise Refused("invalid", f"{field}: character {error.start} is half of a surrogate pair, not text.") from None


async def text_argument(channel: Channel, field: str, text: Any) -> dict[str, Any]:
    """A text as commands take it: whole if it is short, else as `<field>_ref`."""
    if not isinstance(text, str) or len(data := encode(field, text)) <= limits.INLINE_TEXT_BYTES:
        return {field: text}
    return {f"{field}_ref": await upload(channel, data)}


async def load_text(channel: Channel, fields: dict[str, Any], field: str) -> None:
    """Puts a text back in place of its `_ref`, `_bytes` and `_preview`."""
    if ref := fields.get(f"{field}_ref"):
        fields[field] = (await download(channel, ref)).decode()
        for suffix in ("ref", "bytes", "preview"):
            del fields[f"{field}_{suffix}"]


async def upload(channel: Channel, data: bytes) -> str:
    ref, offset, restarts = hashlib.sha256(data).hexdigest(), 0, 0
    while restarts <= _RESTARTS:
        chunk = {"ref": ref, "size": len(data), "offset": offset, "data": data[offset : offset + _CHUNK_BYTES]}
        answer = await channel.call("artifact_put", chunk)
        if answer["stored"]:
            return ref
        # The broker says how much it has, which after its restart is nothing.
        restarts += answer["offset"] <= offset
        offset = answer["offset"]
    raise Unavailable("The broker kept losing the upload of a long text.")


async def download(channel: Channel, ref: str) -> bytes:
    data = bytearray()
    while True:
        answer = await channel.call("artifact_get", {"ref": ref, "offset": len(data)})
        data += answer["data"]
        if len(data) >= answer["bytes"] or not answer["data"]:
            break
    if hashlib.sha256(data).hexdigest() != ref:
        raise Unavailable(f"Artifact {ref} arrived damaged.")
    return bytes(data)
