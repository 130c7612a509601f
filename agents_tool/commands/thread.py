"""`thread list`, `show`, `cancel`, `export` and `delete`."""

from typing import TYPE_CHECKING

import click

from agents_tool import display
from agents_tool.access import open_admin, open_run
from agents_tool.commands.export_import import export
from agents_tool.commands.service import PATIENCE_S
from agents_tool.options import asynchronous, confirm, on_broker, run_argument, tenant_option, yes_option
from agents_tool.output import Part, Styled, json_option, print_json, print_table, say, say_block
from felix_broker.core import limits
from felix_broker.core.money import dollars
from felix_broker.core.wording import counted, excerpt

if TYPE_CHECKING:
    from felix_broker.client.service_dicts import ThreadSummary

_LISTED = 50
_STYLES = {"done": "green", "failed": "red", "cancelled": "yellow", "approval": "yellow", "question": "magenta"}


@click.group("thread", commands=[export])
def group() -> None:
    """List, read, export and erase a service's conversations. `log`, `view` and `run show` take them too."""


@group.command("list")
@click.argument("service")
@click.option("--limit", type=click.IntRange(1), metavar="N", help=f"How many.  [default: {_LISTED}, or all as JSON]")
@on_broker
async def list_threads(service: str, limit: int | None, tenant: str | None, as_json: bool) -> None:
    """List a service's threads, the last used first."""
    most, cursor = limit or (None if as_json else _LISTED), None
    found: dict[str, ThreadSummary] = {}
    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        while most is None or len(found) <= most:
            page = await admin.thread_list(
                service, cursor, limit=min((most or limits.PAGE_ITEMS) + 1, limits.PAGE_ITEMS)
            )
            found |= {each["run"]: each for each in page if each["run"] not in found}
            if (cursor := page.cursor) is None:
                break
    threads = list(found.values())[:most]
    if as_json:
        print_json(threads)
    elif threads:
        print_table(
            ["RUN", "CALLER", "THREAD", "TURNS", "STATUS", "SPENT", "LAST USED", "BEGAN WITH"], [*map(_row, threads)]
        )
        if len(found) > len(threads):
            say("There are more. Raise --limit to see them.")
    else:
        say(f"{service} has no threads.")


def _row(thread: "ThreadSummary") -> list[Part]:
    about: list[Part] = [thread["run"], thread["caller"], excerpt(thread["thread"] or "", 40), str(thread["turns"])]
    used = [dollars(thread["spent_microusd"]), display.moment(thread["time_ms"]), excerpt(thread["title"], 40)]
    return [*about, _status(thread["status"]), *used]


def _status(status: str) -> Styled:
    return Styled(status, _STYLES.get(status, "cyan"))


@group.command()
@run_argument
@on_broker
async def show(run: str, tenant: str | None, as_json: bool) -> None:
    """Show a thread's conversation, with each turn's version and cost."""
    from felix_broker.client import turns

    async with open_admin(tenant, patience_s=PATIENCE_S) as admin:
        thread = await admin.call("thread_find", run=run)
    async with open_run(run, tenant) as operator:
        history = [turns.as_state(each) for each in await turns.all_turns(operator)]
    if as_json:
        print_json(thread | {"history": history})
        return
    named = f" {thread['thread']}" if thread["thread"] else ""
    say(
        Styled(f"Thread{named}", "bold"),
        f" of {thread['caller']} with {thread['service']}: {counted(len(history), 'turn')}",
    )
    for turn in history:
        facts = (
            f"  version {turn['version']}  {dollars(turn['usage']['microusd'])}  {display.moment(turn['created_ms'])}"
        )
        say()
        say(Styled(f"Turn {turn['turn']}  ", "bold"), _status(turn["status"]), Styled(facts, "dim"))
        say_block(turn["input"], "  > ")
        if (said := turn["error"]["message"] if turn["error"] else turn["output"]) is not None:
            say_block(said, "    ")


@group.command()
@run_argument
@on_broker
async def cancel(run: str, tenant: str | None, as_json: bool) -> None:
    """Cancel a thread's turns that have not ended."""
    from contextlib import suppress

    from felix_broker.client import turns
    from felix_broker.core.errors import Refused

    cancelled = []
    async with open_run(run, tenant, load_texts=False) as operator:
        for turn in reversed(
            [each for each in map(turns.as_state, await turns.all_turns(operator)) if not turns.has_ended(each)]
        ):
            with suppress(Refused):
                cancelled.append((await operator.call("turn_cancel", turn=turn["turn"]))["turn"])
    if as_json:
        print_json({"run": run.lower(), "cancelled": sorted(cancelled)})
    else:
        say(f"Cancelled {counted(len(cancelled), 'turn')}." if cancelled else "No turn is open.")


@group.command()
@run_argument
@yes_option
@tenant_option
@json_option
def delete(run: str, yes: bool, tenant: str | None, as_json: bool) -> None:
    """Erase a thread: its log and artifacts are overwritten on the disk."""

    @asynchronous
    async def work() -> None:
        async with open_admin(tenant, patience_s=3 * PATIENCE_S) as admin:
            deleted = await admin.thread_delete(run)
        if as_json:
            print_json(deleted)
        else:
            say(f"Erased {deleted['run']}.")

    confirm(yes, lambda: f"Erase {run} for good?", "The thread was kept.")
    work()
