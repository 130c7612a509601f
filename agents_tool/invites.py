"""The invite that a run's windows share: one for each role, whatever their host or repository."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from agents_tool.access import given_token, open_admin, open_run
from felix_broker.core.errors import Refused
from felix_broker.core.money import UNITS
from felix_broker.local.home import Home
from felix_broker.wire.tokens import find_token, read_token


class Invited(NamedTuple):
    invite: str
    max_agents: int
    token_file: Path
    replaced: str | None = None
    """An earlier invite that had other terms, and that open windows may still be using."""


async def ensure_run(run: str, tenant: str | None) -> bool:
    """Whether it had to be created."""
    if (token := given_token(tenant, run)) and read_token(token).kind != "admin":
        return False
    async with open_admin(tenant) as admin:
        try:
            await admin.run_create(run)
        except Refused as refusal:
            if refusal.code != "conflict":
                raise
            return False
    return True


async def ensure_invite(home: Home, run: str, tenant: str | None, role: str, terms: dict[str, Any]) -> Invited:
    """Keeps the saved invite if it is valid and was made on these `terms`. One that is None may be anything."""
    async with open_run(run, tenant) as client:
        if (await client.status()).get("ended"):
            raise Refused("conflict", f"The run {run} has ended. Join one with another name.")
        # No agent's name has a dot, so this is no agent's file.
        place = (client.identity.tenant, run, f"join.{role}")
        token_file = home.token_file(*place)
        saved_id, saved_terms = _saved(token_file)
        valid = {each["invite"]: each for each in await client.invite_list() if not each["revoked"]}
        kept = valid.get(saved_id or "")
        asked = {name: value for name, value in terms.items() if value is not None}
        if kept and asked.items() <= (saved_terms | {"max_agents": kept["max_agents"]}).items():
            return Invited(kept["invite"], kept["max_agents"], token_file)
        terms = saved_terms | asked if kept else asked
        # New terms must not lift the budget, or fill it again.
        budget: Mapping[str, Any] = await client.budget_get(invite=saved_id) if kept else {}
        left: dict[str, Any] = {
            f"budget_{unit}": max(limit - budget[f"spent_{unit}"] - budget[f"reserved_{unit}"], 0)
            for unit in UNITS
            if (limit := budget.get(f"limit_{unit}")) is not None
        }
        made = await client.invite_add(role, **terms, **left)
    home.save_token(*place, made["token"])
    home.save_token(*place, json.dumps(terms), suffix=".terms")
    return Invited(made["invite"], made["max_agents"], token_file, saved_id if kept else None)


async def set_budget(run: str, tenant: str | None, invite: str, microusd: int) -> None:
    async with open_run(run, tenant) as client:
        if (await client.budget_get(invite=invite))["limit_microusd"] != microusd:
            await client.budget_set(microusd, invite=invite)


def proxy_url(invited: Invited) -> str:
    return f"{read_token(find_token(invited.token_file)).http_url}/proxy"


def _saved(token_file: Path) -> tuple[str | None, dict[str, Any]]:
    invite, terms = None, {}
    with suppress(Refused, OSError, ValueError):
        invite = read_token(find_token(token_file)).credential
        terms = json.loads(token_file.with_suffix(".terms").read_bytes())
    return invite, terms
