"""What a caller asks of a service in one turn."""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue, model_validator

from felix_broker.core import limits
from felix_broker.core.commands import Command, Ref

TRACEPARENT = r"^[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$"


def _check_schema(schema: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if len(json.dumps(schema)) > limits.SCHEMA_CHARS:
        raise ValueError(f"it may have at most {limits.SCHEMA_CHARS:,} characters")
    return schema


class Image(Command):
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"] | None = None
    data: Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]+={0,2}$")] | None = None
    """Base64. On the log its artifact's `ref` takes its place."""
    ref: Ref | None = None
    url: Annotated[str, Field(pattern=r"^https?://", max_length=4 * limits.KIB)] | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> "Image":
        if sum(map(bool, (self.data, self.ref, self.url))) != 1 or not (self.url or self.media_type):
            raise ValueError("give a `url`, or `data` with its `media_type`")
        return self


Images = Annotated[list[Image], Field(max_length=limits.IMAGES_PER_TURN)]


class Said(Command):
    role: Literal["user", "assistant"]
    text: str
    images: Images = Field(default_factory=list)


class Request(Command):
    """All of it but the input, which is the body of the turn's task."""

    images: Images = Field(default_factory=list)
    earlier: list[Said] = Field(default_factory=list)
    """The conversation so far, as the caller tells it. A thread that has its own ignores this."""
    instructions: str = ""
    output_schema: Annotated[dict[str, JsonValue], AfterValidator(_check_schema)] | None = None
    traceparent: Annotated[str, Field(pattern=TRACEPARENT)] | None = None
    """The caller's place in a trace. A retry may have another, and is still the same request."""
    hops: Annotated[int, Field(ge=0, le=1_000)] = 0
    """How many agents have passed the request on, each calling the next as a peer."""

    @property
    def all_images(self) -> list[Image]:
        return [*(image for each in self.earlier for image in each.images), *self.images]

    def digest(self, text: str) -> str:
        content: dict[str, Any] = self.model_dump(exclude_defaults=True, exclude={"traceparent"}) | {"input": text}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]
