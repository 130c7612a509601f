"""What an admin may ask to be told, and where. These commands are about a tenant, so none of them is on a run's log."""

import base64
import re
from contextlib import suppress
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from felix_broker.core import limits
from felix_broker.core.commands import AnyCase, Command, Name, OneOrMany, Timeout
from felix_broker.core.durations import parse_duration_s
from felix_broker.core.names import EVENTS, EventName

_SECRET_PREFIX = "whsec_"


def check_url(url: str) -> str:
    # The message leaves it out, since a webhook's address is often its only secret.
    with suppress(ValueError):
        if re.fullmatch(r"https?://\S{1,2000}", url.strip(), re.IGNORECASE):
            parts = urlsplit(url.strip())
            if parts.hostname and parts.port != 0:
                return url.strip()
    raise ValueError("it must be an http:// or https:// address")


def signing_key(secret: str) -> bytes:
    """Standard Webhooks writes a key as `whsec_` and base64."""
    found = re.fullmatch(r"(?:whsec_)?([A-Za-z0-9+/]{2,512})={0,2}", secret.strip())
    if found is None or len(found[1]) % 4 == 1:
        raise ValueError('it must be whsec_ and then base64. Make one with: echo "whsec_$(openssl rand -base64 32)"')
    return base64.b64decode(found[1] + "==")


def as_secret(key: bytes) -> str:
    return _SECRET_PREFIX + base64.b64encode(key).decode()


def _check_secret(secret: str) -> str:
    return as_secret(signing_key(secret))


def _seconds(value: object) -> object:
    return parse_duration_s(value) if isinstance(value, str) else value


Events = Annotated[list[Annotated[EventName, AnyCase]], Field(min_length=1, max_length=64), OneOrMany]
AsSeconds = BeforeValidator(_seconds, json_schema_input_type=float | str)
Duration = Annotated[Timeout, AsSeconds]


class NewReceiver(Command):
    events: Events = Field(default_factory=lambda: list(EVENTS))
    stalled_after_s: Duration = limits.STALLED_AFTER_S
    url: Annotated[str, AfterValidator(check_url)] | None = None
    secret: Annotated[str, AfterValidator(_check_secret)] | None = None
    command: Annotated[str, Field(max_length=64 * limits.KIB)] | None = None
    """Sealed with the home's keys, which is the proof that its sender may run programs on the broker's machine."""

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("give either a url or a command")
        return self


class AddReceiver(NewReceiver):
    run: Name | None = None


class SetReceivers(Command):
    """Those of a swarm's manifest, in place of the ones that it had at its last go."""

    run: Name
    receivers: Annotated[list[NewReceiver], Field(max_length=limits.RECEIVERS)]


class ListReceivers(Command):
    run: Name | None = None


class AboutReceiver(Command):
    receiver: Name
