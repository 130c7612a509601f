"""`agent invite`, `invites` and `uninvite`."""

import shlex

import click

from agents_tool.access import local_home, open_run
from agents_tool.options import budget_option, budget_tokens_option, expires_option, on_broker, run_argument
from agents_tool.output import Styled, print_json, print_table, say
from felix_broker.core.roles import ROLES


@click.command()
@run_argument
@click.option("--role", required=True, type=click.Choice(ROLES, case_sensitive=False), help="What its agents may do.")
@click.option("--max", "max_agents", type=int, metavar="N", help="How many agents it may give.  [default: 64]")
@click.option("--prefix", metavar="NAME", help="Its agents are NAME-1, NAME-2 and so on.  [default: the role]")
@budget_option
@budget_tokens_option
@expires_option
@on_broker
async def invite(
    run: str,
    role: str,
    max_agents: int | None,
    prefix: str | None,
    budget_microusd: int | None,
    budget_tokens: int | None,
    expires_s: float | None,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Make one token from which each process gets an agent of its own."""
    home = local_home()
    home.prepare()
    async with open_run(run, tenant) as client:
        made = await client.invite_add(
            role,
            max_agents=max_agents,
            prefix=prefix,
            budget_microusd=budget_microusd,
            budget_tokens=budget_tokens,
            expires_s=expires_s,
        )
    # No agent's name has a dot, so this is no agent's file.
    path = str(
        home.save_token(client.identity.tenant, client.identity.run or run, f"invite.{made['invite']}", made["token"])
    )
    if as_json:
        print_json(made | {"token_file": path})
        return
    say(f"Made invite {made['invite']}, for up to {made['max_agents']:,} agents with the role {made['role']}.")
    say("Each of these that you start becomes one of them:")
    for command in ("felix-mcp --token-file {}", "agents-run exec --token-file {} -- COMMAND"):
        say("  ", Styled(command.format(shlex.quote(path)), "bold"))


@click.command()
@run_argument
@on_broker
async def invites(run: str, tenant: str | None, as_json: bool) -> None:
    """List a run's invites."""
    async with open_run(run, tenant) as client:
        found = await client.invite_list()
    if as_json:
        print_json(found)
    elif not found:
        say("No invites. Make one with `agents-tool agent invite`.")
    else:
        rows = [
            [
                each["invite"],
                each["role"],
                "revoked" if each["revoked"] else "open",
                f"{len(each['agents'])} of {each['max_agents']}",
            ]
            for each in found
        ]
        print_table(["INVITE", "ROLE", "STATE", "AGENTS"], rows)


@click.command()
@run_argument
@click.argument("invite_id", metavar="INVITE")
@on_broker
async def uninvite(run: str, invite_id: str, tenant: str | None, as_json: bool) -> None:
    """Revoke an invite, and every agent that came from it."""
    async with open_run(run, tenant) as client:
        revoked = await client.invite_revoke(invite_id)
    if as_json:
        print_json(revoked)
    else:
        say(f"Revoked invite {revoked['invite']}, and with it {', '.join(revoked['agents']) or 'no agent'}.")
