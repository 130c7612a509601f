"""Whom a command acts as: the environment's token if it fits, else whoever has signed in, else the home's owner.

A runner marks the commands that work for an agent with `FELIX_AGENT`. One that also has a token is never the owner.
The client and the home are slow to load, so they are imported only where they are used, and `--help` needs neither.
"""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import TYPE_CHECKING

import click

from agents_tool.output import warn
from felix_broker.core.errors import Refused
from felix_broker.core.names import TOKEN_VARIABLES, check_name
from felix_broker.core.passes import read_pass
from felix_broker.wire.tokens import Identity, find_token, read_token

if TYPE_CHECKING:
    from felix_broker.client.admin import Admin
    from felix_broker.client.agent import Agent
    from felix_broker.local.home import Home

DEFAULT_TENANT = "default"
# Somebody is watching the terminal, so a broker that is gone is reported rather than waited for.
_SHORT_PATIENCE_S = 5
_TOKEN_BYTES = 65_536
_TOLD = "felix.told_whom"


def local_home() -> Home:
    from felix_broker.local.home import Home

    return Home.default()


def open_admin(
    tenant: str | None, *, about_run: str | None = None, patience_s: float = _SHORT_PATIENCE_S
) -> AbstractAsyncContextManager[Admin]:
    """For creating, listing and deleting runs. A member of `about_run` stays a member, and is refused."""
    from felix_broker.client.admin import connect_admin

    token = _token(tenant, about_run)
    identity = read_token(token)
    if identity.kind != "admin":
        raise _confinement(identity) if _agent() else _not_an_admin(identity)
    return connect_admin(token, patience_s=patience_s)


def require_a_person() -> None:
    if _agent():
        raise Refused("denied", f"This command runs for the agent {_agent()}. Only a person may do this.")


def token_of_a_person(tenant: str | None) -> str:
    """An admin token, for what no agent may do even by accident: it never falls back from an agent to the home."""
    require_a_person()
    if variable() and (identity := read_token(find_token())).kind != "admin":
        raise _not_an_admin(identity)
    return _token(tenant, None)


@asynccontextmanager
async def open_run(
    run: str, tenant: str | None, *, patient: bool = False, load_texts: bool = True
) -> AsyncIterator[Agent]:
    """A client with no session. A `patient` one, once the broker has answered, sits out its restarts."""
    from felix_broker.client.admin import connect_admin
    from felix_broker.client.agent import connect
    from felix_broker.client.connection import PATIENCE_S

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
            message = f"{refusal.message} This shell is {identity.name} because {variable()} holds its token."
            raise Refused(refusal.code, message, refusal.details) from None


def own_run() -> str | None:
    """The run of the agent whose token the environment holds, if it holds an agent's."""
    with suppress(Refused):
        if variable() and (identity := read_token(find_token())).kind == "agent":
            return identity.run
    return None


async def may_mend(client: Agent) -> bool:
    """Whether advice to requeue a task is of any use to it."""
    status = await client.status()
    return "task.manage" in status["grants"] and not status["ended"]


def _token(tenant: str | None, run: str | None) -> str:
    return given_token(tenant, run) or local_home().admin_token(tenant or DEFAULT_TENANT)


def given_token(tenant: str | None, run: str | None) -> str | None:
    """The environment's if it is an admin's or one of this run's, else a sign-in's. None means the home's owner."""
    if token := _token_in_the_environment(tenant, run):
        return token
    from felix_broker.local.login import saved_login

    if (token := saved_login(local_home())) and tenant and _name("tenant", tenant) != read_token(token).tenant:
        problem = f"You are signed in to the tenant {read_token(token).tenant}, not {tenant}."
        raise Refused("denied", f"{problem} Sign in again, or use this machine's broker after `agents-tool logout`.")
    return token


def _token_in_the_environment(tenant: str | None, run: str | None) -> str | None:
    tenant = None if tenant is None else _name("tenant", tenant)
    run = None if run is None else _name("run", run)
    if (holder := variable()) is None:
        _fall_back(None)
        return None
    # A token that cannot be read is an error: carrying on as the operator would hand a worker's shell every right.
    try:
        token = find_token()
        identity = read_token(token)
        fits = _fits(identity, tenant, run)
    except Refused as refusal:
        advice = "" if _agent() else f" To act as this machine's operator, unset {holder}."
        raise Refused(refusal.code, f"{holder}: {refusal.message}{advice}", refusal.details) from None
    if not fits and identity.token_id and read_pass(identity.credential).person:
        # What they did would be logged as the operator's, and with the operator's rights.
        where = f"{_member(identity)}" if identity.run else f"{identity.name} in the tenant {identity.tenant}"
        raise Refused("denied", f"{holder} holds the token of {where}, which does not cover this.")
    if not fits:
        _fall_back(identity)
        return None
    if identity.kind == "admin" and _agent():
        _tell_once(f"Acting as {identity.name or 'the operator'}, not as {_agent()}: {holder} holds an admin's token.")
    return token


def act_as_owner() -> None:
    """For a command that takes the home's keys or its broker, whatever token the environment holds."""
    if _agent():
        _token_in_the_environment(None, None)
    else:
        # These commands need no token, and one of them is how a damaged one gets replaced.
        with suppress(Refused):
            _token_in_the_environment(None, None)


def _fall_back(identity: Identity | None) -> None:
    """`identity` is the environment's, which does not fit the command."""
    acting = "Acting as whoever signed in" if local_home().login_file.exists() else "Acting as this machine's operator"
    if identity is None:
        if _agent():
            _tell_once(f"{acting}, not as {_agent()}: FELIX_AGENT is set, but FELIX_TOKEN holds no token.")
    elif identity.kind == "admin":
        _tell_once(f"{acting}: {variable()} holds an admin's token for another tenant, {identity.tenant}.")
    elif _agent():
        raise _confinement(identity)
    else:
        _tell_once(f"{acting}: {variable()} holds the token of {_member(identity)}, which does not cover this.")


def _confinement(identity: Identity) -> Refused:
    message = f"This command runs as {_member(identity)}, because FELIX_AGENT and {variable()} are set."
    return Refused("denied", f"{message} It cannot act in another run, or as an admin. Ask the operator to do this.")


def _not_an_admin(identity: Identity) -> Refused:
    return Refused("denied", f"{variable()} holds the token of {identity.name}, and this takes an admin's. Unset it.")


def _member(identity: Identity) -> str:
    tenant = "" if identity.tenant == DEFAULT_TENANT else f" of tenant {identity.tenant}"
    return f"{identity.name} in run {identity.run}{tenant}"


def _tell_once(message: str) -> None:
    shared = click.get_current_context().meta
    if _TOLD not in shared:
        shared[_TOLD] = True
        warn(message)


def _agent() -> str:
    return os.environ.get("FELIX_AGENT", "").strip()


def variable() -> str | None:
    return next((name for name in TOKEN_VARIABLES if os.environ.get(name, "").strip()), None)


def _fits(identity: Identity, tenant: str | None, run: str | None) -> bool:
    if identity.kind == "invite":
        raise Refused("invalid", "It holds an invite, which is for workers and windows.")
    return tenant in (None, identity.tenant) and (identity.kind == "admin" or identity.run == run)


def _name(field: str, text: str) -> str:
    try:
        return check_name(text)
    except ValueError as error:
        raise Refused("invalid", f"{field}: {error}.", {"field": field}) from None


def token_on_stdin() -> str:
    from agents_run.files.text import read_text

    return read_text("-", _TOKEN_BYTES)
