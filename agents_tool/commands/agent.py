"""`agent add`, `list`, `revoke` and `rotate`."""

import shlex
from typing import TYPE_CHECKING

import click

from agents_tool import display
from agents_tool.access import local_home, open_run
from agents_tool.commands import invite
from agents_tool.options import budget_option, budget_tokens_option, expires_option, on_broker, run_argument
from agents_tool.output import Styled, print_json, say
from felix_broker.core.roles import ROLES

if TYPE_CHECKING:
    from felix_broker.client.dicts import AgentTokens
    from felix_broker.local.home import Home
    from felix_broker.wire.tokens import Identity


@click.group("agent", commands=[invite.invite, invite.invites, invite.uninvite])
def group() -> None:
    """Add agents to a run, and manage their tokens."""


@group.command()
@run_argument
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(ROLES, case_sensitive=False), help="What the agent may do.")
@budget_option
@budget_tokens_option
@expires_option
@click.option("--quiet", "-q", is_flag=True, help="Print only the token file's path.")
@on_broker
async def add(
    run: str,
    name: str,
    role: str,
    budget_microusd: int | None,
    budget_tokens: int | None,
    expires_s: float | None,
    quiet: bool,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Add an agent, and save its token to a private file."""
    async with open_run(run, tenant) as client:
        home = _writable_home()
        added = await client.agent_add(
            name, role, expires_s=expires_s, budget_microusd=budget_microusd, budget_tokens=budget_tokens
        )
    news = None if quiet else f"Added {added['name']} with the role {role}."
    _hand_over(added, news, home, client.identity, as_json)


@group.command("list")
@run_argument
@on_broker
async def list_agents(run: str, tenant: str | None, as_json: bool) -> None:
    """List a run's agents and what they are doing."""
    async with open_run(run, tenant) as client:
        agents = await client.agent_list()
    if as_json:
        print_json(agents)
    elif agents:
        display.show_agents(agents)
    else:
        display.show_no_agents(client.identity)


@group.command()
@run_argument
@click.argument("name")
@on_broker
async def revoke(run: str, name: str, tenant: str | None, as_json: bool) -> None:
    """Void an agent's tokens, and hand back what it holds."""
    async with open_run(run, tenant) as client:
        revoked = await client.agent_revoke(name)
    if as_json:
        print_json(revoked)
    else:
        undo = display.command_line(client.identity, "agent rotate", revoked["name"])
        say(f"Revoked {revoked['name']}. To bring it back with a new token: {undo}")


@group.command()
@run_argument
@click.argument("name")
@expires_option
@on_broker
async def rotate(run: str, name: str, expires_s: float | None, tenant: str | None, as_json: bool) -> None:
    """Replace an agent's tokens, or bring a revoked one back."""
    async with open_run(run, tenant) as client:
        home = _writable_home()
        rotated = await client.agent_rotate(name, expires_s=expires_s)
    _hand_over(rotated, f"The old tokens of {rotated['name']} no longer work.", home, client.identity, as_json)


def _writable_home() -> "Home":
    """Called before a token is made, since one that cannot be saved is lost."""
    home = local_home()
    home.prepare()
    return home


def _hand_over(agent: "AgentTokens", news: str | None, home: "Home", identity: "Identity", as_json: bool) -> None:
    assert identity.run is not None
    path = str(home.save_token(identity.tenant, identity.run, agent["name"], agent["token"]))
    if as_json:
        print_json(agent | {"token_file": path})
        return
    if news is None:
        click.echo(path)
        return
    say(f"{news} To act as {agent['name']}:")
    say("  ", Styled(f"export FELIX_TOKEN_FILE={shlex.quote(path)}", "bold"))
    uses = {"felix-mcp": "give it to an MCP host", "agents-tool ...": "use this command line"}
    if agent["role"] == "worker":
        uses = {"agents-run exec -- COMMAND": "run a program on each task"} | uses
    for command, purpose in uses.items():
        say(f"  {command:28}", Styled(f"# {purpose}", "dim"))
