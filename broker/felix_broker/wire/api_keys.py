"""The form of a key. It names its tenant, so that the gateway knows whom to ask whether it is good."""

import re

from felix_broker.wire.subjects import DEFAULT_TENANT

KEY_PREFIX = "felix-key-"
KEY_SHAPE = KEY_PREFIX + r"[0-9a-f]{48}"

_KEY = re.compile(KEY_SHAPE + r"(?:-([a-z0-9_-]{1,48}))?")


def new_key(tenant: str, secret: str) -> str:
    return KEY_PREFIX + secret + f"-{tenant}" * (tenant != DEFAULT_TENANT)


def tenant_of_key(text: str) -> str | None:
    """None unless it has a key's form."""
    return (found[1] or DEFAULT_TENANT) if (found := _KEY.fullmatch(text)) else None
