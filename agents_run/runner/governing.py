"""Learning the tenant's policy from the broker, and reading a bundle's file."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from agents_run.manifest.policy import POLL_S, REFUSED, PolicyFeed
from agents_run.manifest.reading import Source
from agents_run.runner.stack import admin_token
from agents_run.worker.cancelling import cancel_all
from felix_broker.client.admin import Admin, connect_admin
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.policy import Bundle

_LOOK_S = 3
_A_MANIFEST = "a manifest is one YAML mapping, with `version: 2` and `agents:`"


def read_bundle(file: str | os.PathLike[str]) -> Bundle:
    try:
        source = Source(file)
    except Refused as refusal:
        message = refusal.message.replace(_A_MANIFEST, "a bundle is one YAML mapping, with `serial: 1` and its rules")
        raise Refused(refusal.code, message, refusal.details) from None
    return source.build(Bundle, source.root)


async def ask(admin: Admin, feed: PolicyFeed) -> None:
    """Raises `Unavailable`."""
    try:
        feed.hear(await admin.call("policy_get", serial=feed.serial))
    except Refused as refusal:
        if refusal.code != "rate_limited":
            feed.fail(Refused(REFUSED, f"The tenant's policy cannot be learnt. {refusal.message}"))


async def keep_asking(admin: Admin, feed: PolicyFeed, told: Callable[[], Any] = lambda: None) -> None:
    while True:
        await asyncio.sleep(POLL_S)
        with suppress(Unavailable):
            await ask(admin, feed)
            told()


@asynccontextmanager
async def following(token: str) -> AsyncIterator[PolicyFeed]:
    """It has the policy at once, and keeps up with it during the block."""
    async with connect_admin(token) as admin:
        await ask(admin, feed := PolicyFeed())
        feed.require_known()
        asking = asyncio.create_task(keep_asking(admin, feed))
        try:
            yield feed
        finally:
            await cancel_all([asking])


async def policy_if_known() -> PolicyFeed | None:
    """For `check`, which starts no broker."""
    with suppress(Refused, Unavailable, TimeoutError):
        token = await admin_token(None, may_start=False)
        async with asyncio.timeout(_LOOK_S), connect_admin(token, patience_s=_LOOK_S) as admin:
            await ask(admin, feed := PolicyFeed())
            return feed if feed.is_fresh else None
    return None
