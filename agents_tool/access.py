"""Whom a command acts as: the token in the environment if it fits, else the owner of this machine's home."""

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING

from broker.client.admin import Admin, connect_admin
from broker.client.agent import Agent, connect
from broker.client.connection import PATIENCE_S
from broker.core.errors import Refused
from broker.core.names import check_name
from broker.wire.tokens import Identity, find_token, read_token

if TYPE_CHECKING:
    from broker.local.home import Home

DEFAULT_TENANT = "default"
# Somebody is watching the terminal, so a broker that is gone is reported rather than waited for.
_SHORT_PATIENCE_S = 5


def local_home() -> "Home":
    # A command that has its token needs neither the settings nor the signing libraries, which are slow to load.
    from broker.local.home import Home

    return Home.default()


def open_admin(
    tenant: str | None, *, about_run: str | None = None, patience_s: float = _SHORT_PATIENCE_S
) -> AbstractAsyncContextManager[Admin]:
    """For creating, listing and deleting runs. A member of `about_run` stays a member, and is refused."""
    token = _token(tenant, about_run)
    identity = read_token(token)
    if identity.kind != "admin":
        message = f"{_variable()} holds the token of {identity.name}, and this takes an admin's. Unset it."
        raise Refused("denied", message)
    return connect_admin(token, patience_s=patience_s)


@asynccontextmanager
async def open_run(
    run: str, tenant: str | None, *, patient: bool = False, load_texts: bool = True
) -> AsyncIterator[Agent]:
    """A client with no session. A `patient` one, once the broker has answered, sits out its restarts."""
    token = _token(tenant, run)
    identity = read_token(token)
    if identity.kind == "admin":
        async with connect_admin(token, patience_s=_SHORT_PATIENCE_S) as admin:
            token = await admin.operator_token(run)
    elif patient:
        async with connect(token, join=False, patience_s=_SHORT_PATIENCE_S) as probe:
            await probe.status()
    patience_s = PATIENCE_S if patient else _SHORT_PATIENCE_S
    async with connect(token, join=False, patience_s=patience_s, load_texts=load_texts) as client:
        try:
            yield client
        except Refused as refusal:
            if refusal.code != "denied" or identity.kind == "admin":
                raise
            message = f"{refusal.message} This shell is {identity.name} because {_variable()} holds its token."
            raise Refused(refusal.code, message, refusal.details) from None


def _token(tenant: str | None, run: str | None) -> str:
    return given_token(tenant, run) or local_home().admin_token(tenant or DEFAULT_TENANT)


def given_token(tenant: str | None, run: str | None) -> str | None:
    """The token in the environment, if it is an admin's or one of this run's."""
    tenant = None if tenant is None else _name("tenant", tenant)
    run = None if run is None else _name("run", run)
    if variable := _variable():
        # A token that cannot be read is an error: carrying on as the operator would hand a worker's shell every right.
        try:
            token = find_token()
            if _fits(read_token(token), tenant, run):
                return token
        except Refused as refusal:
            message = f"{variable}: {refusal.message} To act as this machine's operator, unset {variable}."
            raise Refused(refusal.code, message, refusal.details) from None
    return None


def _variable() -> str | None:
    return next((name for name in ("FELIX_TOKEN", "FELIX_TOKEN_FILE") if os.environ.get(name, "").strip()), None)


def _fits(identity: Identity, tenant: str | None, run: str | None) -> bool:
    if identity.kind == "invite":
        raise Refused("invalid", "It holds an invite, which is for workers and windows.")
    return tenant in (None, identity.tenant) and (identity.kind == "admin" or identity.run == run)


def _name(field: str, text: str) -> str:
    try:
        return check_name(text)
    except ValueError as error:
        raise Refused("invalid", f"{field}: {error}.", {"field": field}) from None
