"""`memory`: the items of a space, and which runs have it."""

import re
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agents_tool import display
from agents_tool.access import open_admin, open_run, own_run
from agents_tool.memory_display import show_items, show_spaces, what_is_not_shown
from agents_tool.options import confirm, on_broker, run_argument, tenant_option, text_or_file, yes_option
from agents_tool.output import Styled, json_option, print_json, say, say_block, warn
from felix_broker.core.errors import Refused
from felix_broker.core.globs import covers
from felix_broker.core.wording import counted, listed

if TYPE_CHECKING:
    from felix_broker.client.admin import Admin
    from felix_broker.client.agent import Agent

# The first use of a large space may have to make its index.
PATIENCE_S = 180
# A text may start with a dash, and `-h` would be found inside `-the`.
_ANY_TEXT = {"ignore_unknown_options": True, "help_option_names": ["--help"]}

space_argument = click.argument("space")
caller_option = click.option(
    "--caller", metavar="NAME", help="That caller's own items, not the shared ones: a key's name, admin or schedule."
)


@click.group("memory")
def group() -> None:
    """Keep what runs have found, search it, and erase it."""


@asynccontextmanager
async def _admin(tenant: str | None, *callers: str | None) -> AsyncIterator["Admin"]:
    """A broker that is down is reported at once, and so is a caller that is nobody."""
    async with open_admin(tenant) as admin:
        known = dict.fromkeys(["admin", "schedule", *(key["name"] for key in await admin.key_list())])
    for caller in filter(None, callers):
        if caller.lower() not in known and not caller.startswith(("key-", "user-")):
            raise Refused("not_found", f"There is no caller {caller!r}. There are {listed(list(known))}.")
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        yield admin


def _as_agent(tenant: str | None, *for_an_admin: object) -> AbstractAsyncContextManager["Agent"] | None:
    """A shell that holds an agent's token acts in that agent's run, under its grants."""
    run = own_run()
    return open_run(run, tenant, patient=True) if run and not any(for_an_admin) else None


@group.command(context_settings=_ANY_TEXT)
@space_argument
@click.argument("text", required=False)
@click.option("--file", metavar="FILE", help="Take the text from a file, or from stdin for -.")
@click.option("--replaces", metavar="ID", help="Erase this item, now that there is a newer one.")
@caller_option
@tenant_option
@json_option
def add(
    space: str,
    text: str | None,
    file: str | None,
    replaces: str | None,
    caller: str | None,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Remember a text, or stdin for -. The space is made if need be."""
    import asyncio

    async def remember(text: str) -> Mapping[str, Any]:
        if acting := _as_agent(tenant, caller):
            async with acting as agent:
                return await agent.memory_remember(space, text, replaces=replaces)
        async with _admin(tenant, caller) as admin:
            return await admin.memory_add(space, text, replaces=replaces, caller=caller)

    if text and re.fullmatch(r"--?[a-z-]+", text):
        raise click.NoSuchOption(text)
    text, file = (None, "-") if text == "-" and file is None else (text, file)
    added = asyncio.run(remember(text_or_file("text", text, file)))
    if as_json:
        print_json(added)
    else:
        replaced = f" {replaces} is erased." if replaces and replaces != added["id"] else ""
        done = "Already remembered" if added["known"] else "Remembered"
        say(f"{done} in {added['space']} as {added['id']}.{replaced}")


@group.command(context_settings=_ANY_TEXT)
@space_argument
@click.argument("query", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(1), default=10, show_default=True, metavar="N", help="The most to show.")
@click.option("--procedures", is_flag=True, help="Search the procedures, and nothing else.")
@caller_option
@on_broker
async def search(
    space: str,
    query: tuple[str, ...],
    limit: int,
    procedures: bool,
    caller: str | None,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Show the items that best fit a query, best first."""
    for word in [word for word in query if word.startswith("--")]:
        warn(f"Warning: {word} is no option, so it is searched for.")
    found: Sequence[Mapping[str, Any]]
    hint = ""
    if acting := _as_agent(tenant, caller):
        async with acting as agent:
            found = await agent.memory_recall(space, " ".join(query), limit, procedures=procedures)
    else:
        async with _admin(tenant, caller) as admin:
            found = await admin.memory_search(space, " ".join(query), limit, caller=caller, procedures=procedures)
            hint = "" if found or caller or as_json else await what_is_not_shown(admin, space)
    if as_json:
        print_json(found)
    else:
        show_items(found, f"Nothing fits. {hint}".strip())


@group.command("list")
@click.argument("space", required=False)
@click.option("--limit", type=click.IntRange(1), metavar="N", help="The most to show.  [default: 50, or all as JSON]")
@caller_option
@on_broker
async def list_items(
    space: str | None, limit: int | None, caller: str | None, tenant: str | None, as_json: bool
) -> None:
    """List a space's items, newest first. With no SPACE, list the spaces."""
    from agents_tool.paging import gather

    async with _admin(tenant, caller) as admin:
        if space is None:
            return (print_json if as_json else show_spaces)(await admin.memory_spaces())
        limit = limit or (None if as_json else 50)
        found = await gather(lambda cursor: admin.memory_list(space, cursor, caller=caller), limit and limit + 1)
        hint = "" if caller or as_json else await what_is_not_shown(admin, space)
    if as_json:
        return print_json(found[:limit])
    show_items(found[:limit], "No items.")
    if hint := "There are more: raise --limit. " * (len(found) > (limit or 0)) + hint:
        say(Styled(hint.strip(), "dim"))
    return None


@group.command()
@space_argument
@click.argument("item", metavar="ID")
@on_broker
async def forget(space: str, item: str, tenant: str | None, as_json: bool) -> None:
    """Erase an item from the disk, and name the runs whose logs may still quote it."""
    if acting := _as_agent(tenant):
        async with acting as agent:
            gone = await agent.memory_forget(space, item)
    else:
        async with _admin(tenant) as admin:
            gone = await admin.memory_forget(space, item)
    if as_json:
        return print_json(gone)
    say(f"Erased {gone['id']} from {gone['space']}.")
    if runs := gone.get("runs"):
        say("These runs wrote or recalled it, so their logs may still quote it. Delete them to be rid of that too:")
        say_block("\n".join([*runs, *[f"and {gone['more_runs']:,} more"] * bool(gone["more_runs"])]))
    return None


@group.command()
@space_argument
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@on_broker
async def export(space: str, file: Path | None, tenant: str | None, as_json: bool) -> None:
    """Write all of a space's items as JSON Lines, to FILE or to stdout. Callers' own are among them."""
    from agents_run.files.writing import replacing
    from agents_tool.item_files import as_line

    count, file = 0, None if str(file) == "-" else file
    async with _admin(tenant) as admin:
        with replacing(file) if file else nullcontext(sys.stdout.buffer) as output:
            async for item in admin.memory_export(space):
                output.write(as_line(item))
                count += 1
    if file and as_json:
        print_json({"space": space, "file": str(file), "items": count})
    elif file:
        say(f"Wrote {counted(count, 'item')} to {file}.")


@group.command("import")
@space_argument
@click.argument("file")
@tenant_option
@json_option
def import_items(space: str, file: str, tenant: str | None, as_json: bool) -> None:
    """Add the items of a JSON Lines file, or of stdin for -. Each has `text`, and may have `id`, `time` and `thread`.

    It replaces nothing, so it is safe to run again.
    """
    import asyncio

    from agents_tool.item_files import read_items

    async def send() -> Mapping[str, Any]:
        async with _admin(tenant, *{each.get("caller") for each in items}) as admin:
            return await admin.memory_import(space, items)

    items, ignored = read_items(file)
    if ignored:
        warn(f"Warning: these fields are not an item's, and are left out: {listed(ignored)}.")
    outcome = asyncio.run(send())
    if as_json:
        print_json(outcome)
    else:
        known = f" It had the text of {outcome['known']:,} more already." if outcome["known"] else ""
        say(f"Added {counted(outcome['added'], 'item')} to {outcome['space']}.{known}")
    if taken := outcome["taken"]:
        warn(
            f"Error: other texts have these ids, so they were left out: {listed(taken)}. Forget those, or drop the ids."
        )
        raise SystemExit(1)


@group.command()
@space_argument
@run_argument
@click.option("--agent", "agents", multiple=True, metavar="NAME", help="Grant it memory.read and memory.write too.")
@click.option("--read-only", is_flag=True, help="Let those agents read it, and not write it.")
@caller_option
@on_broker
async def attach(
    space: str,
    run: str,
    agents: tuple[str, ...],
    read_only: bool,
    caller: str | None,
    tenant: str | None,
    as_json: bool,
) -> None:
    """Give a run a space. Its operator then has it, and other agents once they are granted it."""
    if read_only and not agents:
        raise click.UsageError("--read-only is about the agents that --agent names.")
    async with _admin(tenant, caller) as admin:
        is_new = space.lower() not in [each["space"] for each in await admin.memory_spaces()]
        attached = await admin.memory_attach(run, space, scope="caller" if caller else "shared", caller=caller)
    actions = ["memory.read", *["memory.write"] * (not read_only)]
    async with open_run(run, tenant) as operator:
        for agent in agents:
            for action in actions:
                await operator.grant_add(agent, action, space)
            if read_only:
                await _take_writing_away(operator, agent, attached["space"])
        identity = operator.identity
    if is_new:
        warn(f"There was no space {attached['space']}, so it is new and empty.")
    if as_json:
        print_json(attached)
    elif agents:
        say(f"Attached {attached['space']} to {run}, and granted {listed(agents)} {' and '.join(actions)}.")
    else:
        granting = display.command_line(identity, "grant add", "AGENT", "memory.read", attached["space"])
        say(f"Attached {attached['space']} to {run}. Let an agent read it with: {granting}")


async def _take_writing_away(operator: "Agent", agent: str, space: str) -> None:
    grants = [each for each in await operator.grant_list() if each["agent"] == agent.lower()]
    for pattern in [pattern for each in grants if each["action"] == "memory.write" for pattern in each["patterns"]]:
        if pattern == space:
            await operator.grant_remove(agent, "memory.write", space)
        elif covers(pattern, space):
            warn(f"Warning: {agent} can still write there, by its memory.write on {pattern}. `grant remove` ends that.")


@group.command()
@space_argument
@run_argument
@on_broker
async def detach(space: str, run: str, tenant: str | None, as_json: bool) -> None:
    """Take a space away from a run. Its items stay."""
    async with open_admin(tenant) as admin:
        detached = await admin.memory_detach(run, space)
    if as_json:
        print_json(detached)
    else:
        say(f"{run} no longer has {detached['space']}.")


@group.command()
@space_argument
@yes_option
@tenant_option
@json_option
def delete(space: str, yes: bool, tenant: str | None, as_json: bool) -> None:
    """Delete a space with all its items."""
    import asyncio

    async def remove() -> Mapping[str, Any]:
        async with _admin(tenant) as admin:
            return await admin.memory_delete(space)

    confirm(yes, lambda: f"Delete the space {space} with all its items?", f"The space {space} is kept.")
    deleted = asyncio.run(remove())
    if as_json:
        print_json(deleted)
    else:
        say(f"Deleted the space {deleted['space']}.")
