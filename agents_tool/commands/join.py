"""`agents-tool join`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agents_tool.access import given_token, local_home
from agents_tool.options import expires_option, run_argument, tenant_option, usd
from agents_tool.output import Styled, json_option, print_json, say, warn
from felix_broker.core.roles import ROLES

if TYPE_CHECKING:
    from felix_mcp.hosts.project import Project

# Not read from the table, which `--help` should not have to load.
HOST_NAMES = ("claude-code", "codex", "cursor", "gemini", "vscode")


@click.command(short_help="Make each window of an MCP host in this repository an agent.")
@run_argument
@click.option("--host", required=True, type=click.Choice(HOST_NAMES, case_sensitive=False), help="Whose windows.")
@click.option(
    "--role",
    type=click.Choice(ROLES, case_sensitive=False),
    default="worker",
    show_default=True,
    help="What they may do.",
)
@click.option("--max", "max_agents", type=int, metavar="N", help="How many may be open at once.  [default: 64]")
@click.option(
    "--budget",
    "budget_microusd",
    type=usd,
    help="The most they may spend together, such as 2.50. Their model calls then go through the spend proxy.",
)
@expires_option
@click.option("--undo", is_flag=True, help="Take out what join put in. The run stays.")
@tenant_option
@json_option
def join(
    run: str,
    host: str,
    role: str,
    max_agents: int | None,
    budget_microusd: int | None,
    expires_s: float | None,
    undo: bool,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Set this repository up so that every window of a host is an agent of RUN.

    It starts the broker and creates RUN if need be, adds felix-mcp to the host's project configuration, and installs
    a git pre-commit guard. What was there is kept, and repeating it changes nothing.
    """
    from felix_broker.core.names import check_name
    from felix_mcp.hosts.project import Project

    try:
        run = check_name(run)
    except ValueError as error:
        raise click.BadParameter(f"{error}.", param_hint="RUN") from None
    project = Project(Path.cwd(), local_home().path)
    if undo:
        _undo(project, run, host, as_json)
        return
    terms = {"max_agents": max_agents, "expires_s": expires_s}
    joined = _join(project, run, host, role, tenant, terms, budget_microusd)
    if as_json:
        print_json(joined)
    else:
        _show(project, joined)


def _join(
    project: "Project",
    run: str,
    host: str,
    role: str,
    tenant: str | None,
    terms: dict[str, Any],
    budget_microusd: int | None,
) -> dict[str, Any]:
    import asyncio

    from agents_tool.invites import ensure_invite, ensure_run, proxy_url, set_budget
    from felix_broker.local.background import ensure_up
    from felix_mcp.hosts.project import mcp_command
    from felix_mcp.hosts.table import HOSTS, Launch

    home, budget_note = local_home(), HOSTS[host].budget_note
    if budget_microusd is not None:
        _check_budget(host, role, terms["max_agents"])
    # A rehearsal, so that a file that cannot be read is refused before anything is started or created.
    with project.changes() as changes:
        proxied = budget_microusd is not None or project.uses_proxy(changes, host)
        project.add(changes, host, Launch(mcp_command(), "", "/proxy" if proxied else None))
    home.prepare()
    if given_token(tenant, run) is None:
        ensure_up(home, warn)
    with project.changes() as changes:
        created = asyncio.run(ensure_run(run, tenant))
        invited = asyncio.run(ensure_invite(home, run, tenant, role, terms))
        if budget_microusd is not None:
            asyncio.run(set_budget(run, tenant, invited.invite, budget_microusd))
        may_spend = _why_it_cannot_spend(role, invited.max_agents) is None
        launch = Launch(mcp_command(), str(invited.token_file), proxy_url(invited) if proxied else None, may_spend)
        files = project.add(changes, host, launch)
        changed = changes.commit()
    notes = _notes(project, files, invited.token_file) + project.worktree_notes(changes, host, launch)
    if proxied and budget_note:
        notes.append(budget_note(launch))
    if invited.replaced:
        notes.append(
            f"This invite has new terms, so windows get new names. Open ones keep the old invite until they close, "
            f"or until `agents-tool agent uninvite {run} {invited.replaced}`."
        )
    return {
        "run": run,
        "run_created": created,
        "host": host,
        "role": role,
        "invite": invited.invite,
        "max_agents": invited.max_agents,
        "token_file": str(invited.token_file),
        "proxy_url": launch.proxy_url,
        "files": list(map(str, files)),
        "changed": list(map(str, changed)),
        "notes": notes,
        "next": HOSTS[host].next_step,
    }


def _check_budget(host: str, role: str, max_agents: int | None) -> None:
    from felix_mcp.hosts.table import HOSTS

    cause = _why_it_cannot_spend(role, max_agents)
    if HOSTS[host].budget_note is None:
        cause = f"{HOSTS[host].title} cannot be pointed at the spend proxy, so no budget would hold. Leave it out."
    if cause:
        raise click.BadParameter(cause, param_hint="--budget")


def _why_it_cannot_spend(role: str, max_agents: int | None) -> str | None:
    if role == "viewer":
        return "a viewer may not spend. Pick another --role."
    return "the spend proxy takes one of the invite's agents. Raise --max." if max_agents == 1 else None


def _notes(project: "Project", files: list[Path], token_file: Path) -> list[str]:
    repository = project.repository
    if repository is None:
        return ["This folder is in no git repository, so there is no pre-commit guard."]
    notes = [] if project.hook else ["core.hooksPath turns git's hooks off, so there is no pre-commit guard."]
    for path in files:
        if path != project.hook and path.is_relative_to(project.root) and not repository.ignores(path):
            notes.append(
                f"git sees {_short(project, path)}. Its felix entry holds no secret, but its paths are this machine's: "
                "leave it out of your commits."
            )
    if token_file.resolve().is_relative_to(project.root) and not repository.ignores(token_file.resolve()):
        notes.append("FELIX_HOME lies in this repository, and holds keys and tokens. Add it to .gitignore.")
    return notes


def _show(project: "Project", joined: dict[str, Any]) -> None:
    from felix_mcp.hosts.table import HOSTS

    run, role, title = joined["run"], joined["role"], HOSTS[joined["host"]].title
    if joined["run_created"]:
        say(f"Created run {run}.")
    say(f"Each {title} window in {project.root} is now an agent of {run}, with the role {role}.")
    for path in joined["files"]:
        state = "written" if path in joined["changed"] else "unchanged"
        say(f"  {_short(project, Path(path)):30}", Styled(f" {state}", "dim"))
    for note in joined["notes"]:
        warn(f"Note: {note}")
    say("Next:")
    say(f"  1. {joined['next']}")
    say(f"  2. Open up to {joined['max_agents']:,} windows. Restart any that are open already.")
    say(f'  3. Tell each: "Call felix\'s status, then work as a {role}."')
    say("To take this back, run the same command with --undo.")


def _undo(project: "Project", run: str, host: str, as_json: bool) -> None:
    from felix_mcp.hosts.table import HOSTS

    with project.changes() as changes:
        project.remove(changes, host, run)
        changed = changes.commit()
    if as_json:
        print_json({"run": run, "host": host, "files": list(map(str, changed))})
    elif changed:
        say(f"Took felix out of {HOSTS[host].title}'s configuration in {project.root}.")
        for path in changed:
            say(f"  {_short(project, path):30}", Styled(" restored" if os.path.lexists(path) else " removed", "dim"))
        say(f"Open windows stay in {run} until they close. The run and its invite are kept.")
    else:
        say(f"{HOSTS[host].title} has not joined in {project.root}, so there is nothing to undo.")


def _short(project: "Project", path: Path) -> str:
    return str(path.relative_to(project.root) if path.is_relative_to(project.root) else path)
