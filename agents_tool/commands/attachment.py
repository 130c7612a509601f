"""`attachment list` and `get`."""

import sys
from pathlib import Path

import click

from agents_tool.access import open_run
from agents_tool.options import on_broker, run_argument
from agents_tool.output import print_json, print_table, say
from felix_broker.core.errors import Refused


@click.group("attachment")
def group() -> None:
    """Download the files that agents have attached, and their screenshots."""


@group.command("list")
@run_argument
@on_broker
async def list_attachments(run: str, tenant: str | None, as_json: bool) -> None:
    """List a run's attachments."""
    from agents_run.tools.attachments import attachments_of

    async with open_run(run, tenant) as client:
        found = await attachments_of(client)
    if as_json:
        print_json(found)
    elif found:
        rows = [[str(each["id"]), each["name"], f"{each['bytes']:,}", each["agent"], each["task"]] for each in found]
        print_table(["ID", "NAME", "BYTES", "AGENT", "TASK"], rows)
    else:
        say("Nothing has been attached in this run.")


@group.command()
@run_argument
@click.argument("attachment", metavar="ID|NAME")
@click.option(
    "--out", metavar="FILE", help="Where to save it, or - for stdout. Default: under its name, if that is free."
)
@on_broker
async def get(run: str, attachment: str, out: str | None, tenant: str | None, as_json: bool) -> None:
    """Save an attachment. Of several with one name, it takes the latest."""
    from agents_run.files.writing import replacing
    from agents_run.tools.attachments import attachments_of, load

    if out == "-" and as_json:
        raise click.UsageError("--out - and --json would both write to stdout.")
    async with open_run(run, tenant) as client:
        found = [each for each in await attachments_of(client) if attachment in (str(each["id"]), each["name"])]
        if not found:
            raise Refused("not_found", f"The run has no attachment {attachment!r}. See `agents-tool attachment list`.")
        data = await load(client, found[-1])
    if out == "-":
        sys.stdout.buffer.write(data)
        return
    # An agent chose the name, and must not choose which of a person's files is replaced, or what a shell then reads.
    path = Path(out).expanduser() if out else Path(Path(found[-1]["name"]).name.lstrip(".-") or "attachment")
    if not out and (path.exists() or path.is_symlink()):
        raise Refused("conflict", f"{path} exists already. Say where to save it with --out.")
    with replacing(path) as file:
        file.write(data)
    if as_json:
        print_json(found[-1] | {"file": str(path)})
    else:
        say(f"Saved {path}, of {len(data):,} bytes.")
