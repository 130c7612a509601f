"""What a message's parts say to a service, and the parts that carry its answer."""

import base64
import json
from contextlib import suppress
from typing import Any

from a2a import types
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf.json_format import ParseDict, ParseError  # type: ignore[import-untyped]

from agents_run.serving.a2a import data_text
from felix_broker.core.commands import MAX_SAFE_INTEGER
from felix_gateway.api.openai_input import image_at

_JSON = "application/json"
_IMAGES = ["image/png", "image/jpeg", "image/gif", "image/webp"]
INPUT_MODES = ["text/plain", _JSON, *_IMAGES]
OUTPUT_MODES = ["text/plain", _JSON]
_DATA_CHARS = 100_000
"""A longer answer stays text: making it data would hold up the broker's loop."""
_DATA_DEPTH = 40


def content_of(request: types.SendMessageRequest) -> dict[str, Any]:
    """As `Exchange.begin` takes it. The gateway fetches no URL: an image's is passed on to the model."""
    if request.message.role != types.Role.ROLE_USER:
        raise InvalidParamsError("message.role: it must be ROLE_USER.")
    texts, images = list[str](), list[dict[str, str]]()
    for part in request.message.parts:
        kind, media_type = part.WhichOneof("content"), _bare(part.media_type)
        if kind == "text":
            texts.append(part.text)
        elif kind == "data":
            texts.append(_as_json(part))
        elif kind == "url" and media_type in _IMAGES:
            images.append(image_at(part.url))
        elif kind == "raw" and media_type in _IMAGES:
            images.append({"media_type": media_type, "data": base64.b64encode(part.raw).decode()})
        elif kind == "raw" and (media_type.startswith("text/") or media_type == _JSON):
            texts.append(_as_text(part))
        elif kind is None:
            raise InvalidParamsError("message.parts: each must have one of `text`, `data`, `raw` and `url`.")
        else:
            takes = "text, data, text files as `raw`, and PNG, JPEG, GIF and WebP images"
            raise ContentTypeNotSupportedError(f"A service takes {takes}, but not this {media_type[:80] or 'file'}.")
    content = {"input": "\n\n".join(filter(None, texts)), "images": images}
    wants_json = {_bare(each) for each in request.configuration.accepted_output_modes} == {_JSON}
    return content | ({"output_schema": {"type": "object"}} if wants_json else {})


def answer_part(text: str) -> types.Part:
    """An answer that is a JSON object is data, if protobuf can hold it as it is."""
    if text.lstrip().startswith("{") and len(text) <= _DATA_CHARS:
        with suppress(ValueError, ParseError, RecursionError, SystemError):
            data = json.loads(text, parse_int=_exact, parse_constant=_exact)
            part: types.Part = ParseDict(
                {"data": data, "mediaType": _JSON}, types.Part(), max_recursion_depth=_DATA_DEPTH
            )
            if json.loads(data_text(part)) == data:
                return part
    return types.Part(text=text)


def _exact(digits: str) -> int:
    if abs(number := int(digits)) > MAX_SAFE_INTEGER:
        raise ValueError(digits)
    return number


def _bare(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower().replace("image/jpg", "image/jpeg")


def _as_json(part: types.Part) -> str:
    try:
        return data_text(part)
    except ValueError:
        raise InvalidParamsError("message.parts: `data` holds a number that JSON cannot.") from None


def _as_text(part: types.Part) -> str:
    try:
        text = part.raw.decode("utf-16" if part.raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidParamsError(f"message.parts: the file {part.filename[:80]!r} is not text in UTF-8.") from None
    return f"{part.filename}:\n{text}" if part.filename else text
