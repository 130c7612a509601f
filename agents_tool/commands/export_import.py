"""`run export` and `run import`."""

from pathlib import Path
from typing import IO

import click

from agents_tool import display
from agents_tool.access import open_admin, open_run
from agents_tool.options import on_broker, run_argument
from agents_tool.output import print_json, say, warn
from felix_broker.core.wording import counted


@click.command()
@run_argument
@click.argument("file", type=click.Path(dir_okay=False, readable=False, path_type=Path))
@click.option("--html", is_flag=True, help="Write one page that replays the run with no server. It cannot be imported.")
@on_broker
async def export(run: str, file: Path, html: bool, tenant: str | None, as_json: bool) -> None:
    """Save a run's log and artifacts as a zip. It holds all that the agents wrote, and no token."""
    from agents_run.files.writing import replacing

    if str(file) == "-":
        raise click.UsageError("An export cannot go to stdout. Give the name of a file.")
    if not html and file.suffix.lower() in (".html", ".htm"):
        raise click.UsageError(f"Add --html to write a page, or give the zip a name other than {file.name}.")
    with replacing(file) as draft:
        records, artifacts = await (_write_page if html else _write_zip)(run, tenant, draft)
        size_bytes = draft.tell()
    if as_json:
        counts = {"records": records, "artifacts": artifacts, "bytes": size_bytes}
        print_json({"run": run.lower(), "file": str(file.absolute()), **counts})
    else:
        contents = f"{counted(records, 'record')} and {counted(artifacts, 'artifact')}"
        say(f"Wrote {contents} of {run.lower()} to {file} ({counted(size_bytes, 'byte')}).")
        say("Open it in a browser." if html else "`agents-tool run import FILE` makes a run of it again.")


async def _write_zip(run: str, tenant: str | None, file: IO[bytes]) -> tuple[int, int]:
    from agents_tool.exporting import write_export
    from felix_broker.core import limits

    async with open_admin(tenant, about_run=run) as admin:
        manifest = await write_export(admin, run, file)
    if manifest.artifacts > limits.IMPORT_ARTIFACTS or manifest.unpacked_bytes > limits.IMPORT_BYTES:
        warn(
            f"The export is whole, but past what an import takes: {limits.IMPORT_BYTES:,} bytes unpacked, "
            f"and {limits.IMPORT_ARTIFACTS:,} artifacts."
        )
    return manifest.records, manifest.artifacts


async def _write_page(run: str, tenant: str | None, file: IO[bytes]) -> tuple[int, int]:
    from felix_viewer.html_export import write_page

    async with open_run(run, tenant) as client:
        return await write_page(client, file)


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--as", "name", metavar="RUN", help="The new run's name.  [default: the name that it had]")
@on_broker
async def import_run(file: Path, name: str | None, tenant: str | None, as_json: bool) -> None:
    """Make a new run from an export. No agent's token carries over, and whatever was held is handed back."""
    import dataclasses

    from felix_broker.core.errors import Refused
    from felix_broker.store.export_file import ExportFile

    if not file.is_file():
        raise Refused("invalid", f"{file} is not a regular file. Save the export to one first.")
    with file.open("rb") as content:
        manifest = ExportFile(content).manifest
        name = manifest.run if name is None else name
        async with open_admin(tenant, about_run=name) as admin:
            try:
                run = await admin.run_import(name, content)
            except Refused as refusal:
                if refusal.code != "conflict":
                    raise
                message = f"There is already a run {name.lower()!r}. Give this one another name with --as RUN."
                raise Refused("conflict", message) from None
    if as_json:
        print_json(run)
        return
    identity = dataclasses.replace(admin.identity, run=run["run"])
    say(f"Imported {counted(manifest.records, 'record')} as run {run['run']}. Next:")
    say("  ", display.command_line(identity, "view"))
    if not run["ended"]:
        say("  ", display.command_line(identity, "agent rotate", "NAME"), "   (gives an agent a token for it)")
