"""`board get`, `list`, `put` and `delete`."""

import click

from agents_tool.access import open_run
from agents_tool.options import asynchronous, duration, on_broker, run_argument, tenant_option, text_or_file
from agents_tool.output import Styled, json_option, print_json, print_table, say, say_block
from felix_broker.core.wording import excerpt


@click.group("board")
def group() -> None:
    """Read and write the entries that a run's agents share."""


@group.command()
@run_argument
@click.argument("key")
@click.option("--wait", "wait_s", type=duration, default="0", help="Wait this long for it to exist, or to change.")
@click.option("--after-version", type=click.IntRange(0), metavar="N", help="With --wait: the version that you have.")
@on_broker
async def get(run: str, key: str, wait_s: float, after_version: int | None, tenant: str | None, as_json: bool) -> None:
    """Show an entry with its version and author."""
    async with open_run(run, tenant, patient=wait_s > 0) as client:
        entry = await client.board_get(key, after_version, wait_s)
    if as_json:
        print_json(vars(entry))
    elif entry.value is None:
        say(f"{entry.key} does not exist.")
    else:
        say(Styled(entry.key, "bold"), Styled(f"  version {entry.version}, by {entry.author}", "dim"))
        say_block(entry.value)


@group.command("list")
@run_argument
@click.argument("prefix", default="")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N.")
@on_broker
async def list_entries(run: str, prefix: str, limit: int | None, tenant: str | None, as_json: bool) -> None:
    """List the entries whose keys start with PREFIX. The JSON has their whole values."""
    from agents_tool.paging import gather

    async with open_run(run, tenant, load_texts=as_json) as client:
        entries = await gather(lambda cursor: client.board_list(prefix, cursor), limit)
    if as_json:
        print_json([vars(entry) for entry in entries])
    elif entries:
        rows = [
            [each.key, str(each.version), each.author or "", excerpt(each.value or vars(each).get("value_preview", ""))]
            for each in entries
        ]
        print_table(["KEY", "VERSION", "AUTHOR", "VALUE"], rows)
    else:
        say(f"No key starts with {prefix}." if prefix else "The board is empty.")


@group.command()
@run_argument
@click.argument("key")
@click.argument("value", required=False)
@click.option("--file", "-f", metavar="F", help="Take the value from F, or from stdin for -.")
@click.option(
    "--version", type=click.IntRange(0), default=0, metavar="N", help="The version to replace.  [default: 0, a new key]"
)
@tenant_option
@json_option
def put(
    run: str, key: str, value: str | None, file: str | None, version: int, tenant: str | None, as_json: bool
) -> None:
    """Write an entry, unless somebody has changed it since --version."""
    _put(run, key, text_or_file("VALUE", value, file), version, tenant, as_json)


@asynchronous
async def _put(run: str, key: str, value: str, version: int, tenant: str | None, as_json: bool) -> None:
    async with open_run(run, tenant) as client:
        entry = await client.board_put(key, value, version)
    if as_json:
        print_json(vars(entry))
    else:
        say(f"Wrote {entry.key}. To change it again, give --version {entry.version}.")


@group.command()
@run_argument
@click.argument("key")
@click.option("--version", type=click.IntRange(1), required=True, metavar="N", help="As `board get` shows it.")
@on_broker
async def delete(run: str, key: str, version: int, tenant: str | None, as_json: bool) -> None:
    """Delete an entry, unless somebody has changed it since --version."""
    async with open_run(run, tenant) as client:
        entry = await client.board_delete(key, version)
    if as_json:
        print_json(vars(entry))
    else:
        say(f"Deleted {entry.key}.")
