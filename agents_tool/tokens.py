"""Tokens of every kind in one list. The tenant keeps people's and admins', and its keys; each run keeps its agents'."""

import hashlib
import time
from typing import Any

from agents_tool.access import local_home
from agents_tool.output import warn
from felix_broker.client.admin import Admin, connect_admin
from felix_broker.client.agent import Agent, connect
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.passes import read_pass
from felix_broker.wire.api_keys import tenant_of_key
from felix_broker.wire.tokens import Identity, unchecked_identity

_BLANK: dict[str, Any] = {"user": None, "role": None, "scopes": [], "run": None, "note": None, "made_from": None}
_TIMES = {"created_ms": None, "expires_ms": None}
_PATIENCE_S = 10


async def recorded(tenant: str, given: str | None, expires_s: float | None, **terms: str | None) -> str:
    """A token that is on the list, and is like the `given` one or else the home's owner's.

    The owner gets one even if the broker cannot store it, as when its disk or its list is full.
    """
    token = given or local_home().admin_token(tenant)
    try:
        async with connect_admin(token, patience_s=_PATIENCE_S) as admin:
            return str((await admin.call("token_create", expires_s=expires_s, **terms))["token"])
    except (Unavailable, Refused) as outage:
        if given or (isinstance(outage, Refused) and outage.code != "too_large"):
            raise
        warn(f"Warning: this token will not be in `agents-tool token list`, and is revoked by presenting it. {outage}")
        return local_home().admin_token(tenant, expires_s)


async def every_token(admin: Admin, user: str | None, run: str | None) -> list[dict[str, Any]]:
    held = read_pass(admin.identity.credential)
    found = [dict(each) for each in await admin.token_list(user) if run is None or each["run"] == run.lower()]
    if user is None and run is None and held.role == "admin":
        keys = [each for each in await admin.key_list() if (each["expires_ms"] or float("inf")) > time.time() * 1000]
        found += [_of_key(dict(each)) for each in keys]
    elif user is None and run is not None and held.is_at_least("operator"):
        async with connect(await admin.operator_token(run), join=False, patience_s=_PATIENCE_S) as operator:
            found += await _of_run(operator)
    return found


async def revoke_any(admin: Admin, given: str) -> dict[str, Any]:
    """Takes an id as `every_token` has it, or a token or a key."""
    if tenant_of_key(given):
        return _of_key(await admin.call("key_revoke", digest=hashlib.sha256(given.encode()).hexdigest()))
    match given.split(":"):
        case ["key", name]:
            return _of_key(dict(await admin.key_revoke(name)))
        case ["agent" | "invite" as kind, run, name]:
            return await _revoke_in_run(admin, kind, run, name, None)
    if (identity := _member_in(given)) is None:
        return dict(await admin.token_revoke(given))
    if identity.tenant != admin.identity.tenant:
        raise Refused("invalid", f"That token is of the tenant {identity.tenant}. Revoke it there.")
    if identity.kind == "invite":
        return await _revoke_in_run(admin, "invite", str(identity.run), identity.credential, identity)
    return await _revoke_in_run(admin, "agent", str(identity.run), str(identity.name), identity)


def _member_in(token: str) -> Identity | None:
    try:
        identity = unchecked_identity(token)
    except Refused:
        return None
    return identity if identity.token_id is None else None


async def _revoke_in_run(admin: Admin, kind: str, run: str, name: str, shown: Identity | None) -> dict[str, Any]:
    async with connect(await admin.operator_token(run), join=False, patience_s=_PATIENCE_S) as operator:
        if shown and shown.run_id != operator.identity.run_id:
            raise Refused("not_found", f"That token ended with its run. Another is now called {run}.")
        if shown and kind == "agent":
            # It is refused if the token was replaced, whose successor must then stay.
            await operator.call("agent_runtime", credential=shown.credential)
        await (operator.invite_revoke if kind == "invite" else operator.agent_revoke)(name)
        return next(each for each in await _of_run(operator) if each["id"] == f"{kind}:{run}:{name}".lower())


async def _of_run(operator: Agent) -> list[dict[str, Any]]:
    run = operator.identity.run
    members = [("agent", each["name"], each["role"], each["revoked"]) for each in await operator.agent_list()]
    members += [("invite", each["invite"], each["role"], each["revoked"]) for each in await operator.invite_list()]
    return [
        {"id": f"{kind}:{run}:{name}", "kind": kind, **_BLANK, **_TIMES, "role": role, "run": run, "revoked": revoked}
        for kind, name, role, revoked in members
    ]


def _of_key(key: dict[str, Any]) -> dict[str, Any]:
    facts = {name: key[name] for name in ("scopes", *_TIMES, "revoked")}
    return {"id": f"key:{key['name']}", "kind": "key", **_BLANK, "role": "caller", **facts}
