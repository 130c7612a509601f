"""`run report`."""

from pathlib import Path

import click

from agents_tool.access import open_run
from agents_tool.options import on_broker, run_argument
from agents_tool.output import print_json, say


@click.command()
@run_argument
@click.option("--html", "file", metavar="F", type=click.Path(dir_okay=False, path_type=Path), help="Save it as a page.")
@on_broker
async def report(run: str, file: Path | None, tenant: str | None, as_json: bool) -> None:
    """Sum a run up, as Markdown: what was done, what failed and why, what waits for you, and what it cost."""
    from agents_run.files.writing import replacing
    from agents_run.reports import page
    from agents_tool.reports import facts, markdown

    async with open_run(run, tenant) as client:
        found = await facts.gather(client)
    if file is not None:
        with replacing(file) as opened:
            opened.write(page.render(f"Run {found['run']}", markdown.render(found)).encode())
    if as_json:
        print_json(found | ({"file": str(file)} if file else {}))
    elif file is not None:
        say(f"Saved the report of {found['run']} as {file}.")
    else:
        click.echo(markdown.render(found), nl=False)
