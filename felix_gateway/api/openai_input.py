"""Reads what OpenAI's two APIs have in common into a turn: messages, images, a format, and the thread."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from fastapi import Depends, Header
from pydantic import BaseModel, ConfigDict, JsonValue

from felix_broker.core.errors import Refused

_DATA_URL = re.compile(r"data:(image/[\w.+-]+)(?:;[^;,]*)*?;base64,", re.IGNORECASE)
_TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
_IMAGE_PARTS = ("image_url", "input_image")
_CHORE = "### Task:"
"""How Open WebUI begins what it asks beside a conversation: a title, tags and follow-up questions."""


class Tolerant(BaseModel):
    """A field that a service has no use for is ignored."""

    model_config = ConfigDict(extra="ignore")


class ImageUrl(Tolerant):
    url: str


class Part(Tolerant):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: ImageUrl | str | None = None


class Message(Tolerant):
    role: str | None = None
    content: str | list[Part] | None = None


class Format(Tolerant):
    type: str = "text"
    json_schema: dict[str, JsonValue] | None = None
    """Chat Completions has the `schema` in here."""


class Headers(NamedTuple):
    thread: str | None
    key: str | None
    is_retry: bool

    def terms(self, content: dict[str, Any], *, is_streamed: bool, thread: str | None = None) -> dict[str, Any]:
        """OpenAI's SDK sends a request again with no key, so in a thread the same content counts as the same turn."""
        is_chore = not is_streamed and content["input"].lstrip().startswith(_CHORE)
        joins = None if self.key else "last" if self.is_retry else "open"
        return {"thread": None if is_chore else thread or self.thread or None, "key": self.key or None, "joins": joins}


async def _headers(
    thread: Annotated[str | None, Header(alias="x-thread-id", description="Your own id for a thread.")] = None,
    chat: Annotated[str | None, Header(alias="x-openwebui-chat-id", include_in_schema=False)] = None,
    key: Annotated[str | None, Header(alias="idempotency-key")] = None,
    retries: Annotated[str, Header(alias="x-stainless-retry-count", include_in_schema=False)] = "0",
) -> Headers:
    return Headers(thread or chat, key, retries.strip() not in ("", "0"))


TheHeaders = Annotated[Headers, Depends(_headers)]


def content_of(
    field: str, messages: Sequence[Message], schema: object, instructions: str | None = None
) -> dict[str, Any]:
    """The input is what the user has said since the last answer. Tools' calls and results are passed over."""
    told, said = [instructions or ""], list[dict[str, Any]]()
    for index, message in enumerate(messages):
        role = (message.role or "").lower()
        if role in ("system", "developer", "user", "assistant"):
            text, images = _read(f"{field}[{index}]", message.content)
            if role in ("system", "developer"):
                told.append(text)
            elif said and said[-1]["role"] == role:
                said[-1]["text"] = "\n\n".join(filter(None, [said[-1]["text"], text]))
                said[-1]["images"] += images
            elif text or images:
                said.append({"role": role, "text": text, "images": images})
    if not said or said[-1]["role"] != "user":
        raise Refused("invalid", f"{field}: it must end with something that the user says.", {"field": field})
    content = {"input": said[-1]["text"], "images": said[-1]["images"], "earlier": said[:-1], "output_schema": schema}
    return content | {"instructions": "\n\n".join(filter(None, told))}


def schema_of(field: str, kind: str, schema: object) -> object:
    if kind == "json_schema" and isinstance(schema, dict):
        return schema
    if kind not in ("text", "json_object"):
        message = f"{field}: its `type` must be text, json_object, or json_schema with a `schema`."
        raise Refused("invalid", message, {"field": field})
    return None if kind == "text" else {"type": "object"}


def image_at(url: str) -> dict[str, str]:
    if (start := _DATA_URL.match(url[:256])) is None:
        return {"url": url}
    media_type = start[1].lower().replace("image/jpg", "image/jpeg")
    return {"media_type": media_type, "data": "".join(url[start.end() :].split())}


def _read(field: str, content: str | list[Part] | None) -> tuple[str, list[dict[str, str]]]:
    if not isinstance(content, list):
        return content or "", []
    texts, images = [], []
    for part in content:
        if part.type in _TEXT_PARTS:
            texts.append(part.text or part.refusal or "")
        elif part.type in _IMAGE_PARTS and part.image_url:
            images.append(image_at(part.image_url if isinstance(part.image_url, str) else part.image_url.url))
        else:
            message = f"{field}: a service takes text, and images by URL or data URL, but not this {part.type[:40]!r}."
            raise Refused("invalid", message, {"field": field})
    return "\n".join(filter(None, texts)), images
