"""Moves long text into artifacts and back."""

import hashlib
from collections import OrderedDict
from typing import Any

from felix_broker.client.channel import Channel
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable

_CHUNK_BYTES = 256 * limits.KIB
_RESTARTS = 5
_CACHE_BYTES = 16 * limits.MIB


class ArtifactCache:
    """The artifacts that were read last. A ref is its content's hash, so none goes stale."""

    def __init__(self, room_bytes: int = _CACHE_BYTES) -> None:
        self._room_bytes = room_bytes
        self._kept = OrderedDict[str, bytes]()

    async def download(self, channel: Channel, ref: str) -> bytes:
        if ref in self._kept:
            self._kept.move_to_end(ref)
            return self._kept[ref]
        data = await download(channel, ref)
        # Another caller may have fetched it meanwhile.
        if ref not in self._kept:
            self._kept[ref] = data
            self._room_bytes -= len(data)
        while self._room_bytes < 0:
            self._room_bytes += len(self._kept.popitem(last=False)[1])
        return data


def encode(field: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise Refused("invalid", f"{field}: character {error.start} is half of a surrogate pair, not text.") from None


async def text_argument(channel: Channel, field: str, text: Any) -> dict[str, Any]:
    """A text as commands take it: whole if it is short, else as `<field>_ref`."""
    if not isinstance(text, str) or len(encode(field, text)) <= limits.INLINE_TEXT_BYTES:
        return {field: text}
    return {f"{field}_ref": await upload(channel, field, text)}


async def load_text(channel: Channel, fields: dict[str, Any], field: str, cache: ArtifactCache | None = None) -> None:
    """Puts a text back in place of its `_ref`, `_bytes` and `_preview`."""
    if ref := fields.get(f"{field}_ref"):
        fields[field] = (await (cache.download if cache else download)(channel, ref)).decode()
        for suffix in ("ref", "bytes", "preview"):
            del fields[f"{field}_{suffix}"]


async def upload(channel: Channel, field: str, text: str) -> str:
    data = encode(field, channel.masker.mask(text))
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
