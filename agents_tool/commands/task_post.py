"""`task post`."""

from typing import TYPE_CHECKING, Any

import click

from agents_tool.access import open_run
from agents_tool.options import asynchronous, budget_option, budget_tokens_option, duration, run_argument, tenant_option
from agents_tool.output import json_option, print_json, print_table, say, warn
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.names import PRIORITIES
from felix_broker.core.wording import counted, excerpt, listed

if TYPE_CHECKING:
    from agents_run.task_files.specs import Batch
    from felix_broker.client.answers import Task

_IDS_NAMED = 10
_FORMATS = ["json", "jsonl", "yaml", "lines", "markdown", "csv", "beads", "taskmaster", "github"]


@click.command()
@run_argument
@click.argument("title", required=False)
@click.option("--file", "-f", metavar="F", help="Post the tasks in F, or in stdin for -.")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(_FORMATS, case_sensitive=False),
    help="How to read F.  [default: by its extension and its look]",
)
@click.option("--tag", metavar="NAME", help="Which of a task-master file's tags to post.")
@click.option("--id-prefix", metavar="TEXT", help="Goes before each id of F, to keep two lists apart in one run.")
@click.option("--dry-run", is_flag=True, help="Show what would be posted, and post nothing.")
@click.option("--body", help="What the worker is given.")
@click.option("--body-file", metavar="F", help="Take the body from F, or from stdin for -.")
@click.option("--id", metavar="ID", help="Posting the same id and content again changes nothing.")
@click.option("--queue", metavar="NAME", help="[default: default]")
@click.option("--priority", type=click.Choice(PRIORITIES, case_sensitive=False), help="[default: normal]")
@click.option("--assignee", metavar="AGENT", help="The only agent that may claim it.")
@click.option("--after", multiple=True, metavar="ID", help="A task that must be done first. May be repeated.")
@click.option(
    "--lease", "leases", multiple=True, metavar="PATH", help="A path or glob that its claim holds. May be repeated."
)
@budget_option
@budget_tokens_option
@click.option("--max-attempts", type=int, metavar="N", help="[default: 3]")
@click.option("--timeout", "timeout_s", type=duration, help="For each attempt.  [default: 1h]")
@tenant_option
@json_option
def post(
    run: str,
    file: str | None,
    file_format: str | None,
    tag: str | None,
    id_prefix: str | None,
    dry_run: bool,
    body_file: str | None,
    tenant: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Post one task, or a file of them.

    F is a Markdown checklist, spec-kit's tasks.md, CSV, the JSON of Beads, task-master or `gh issue list`, or tasks in
    JSON, YAML or one title a line. The other options then fill in what its tasks leave out. A mistake anywhere in F
    posts nothing.
    """
    from agents_run.files.text import read_verbatim
    from agents_run.task_files import posting, reading, specs

    fields = {name: value for name, value in options.items() if value not in (None, ())}
    if (file is None) == ("title" not in fields):
        raise click.UsageError(f"After the run, here {run!r}, give either a TITLE or --file.")
    if file is not None and "id" in fields:
        raise click.UsageError("--id names one task. With --file, put each id in the file.")
    for option, value in (("--format", file_format), ("--tag", tag), ("--id-prefix", id_prefix)):
        if file is None and value is not None:
            raise click.UsageError(f"{option} goes with --file.")
    if body_file is not None:
        if "body" in fields or body_file == file:
            raise click.UsageError("--body-file cannot go with --body, or be the same as --file.")
        fields["body"] = read_verbatim(body_file)
    specs.check({"title": "options"} | fields)
    batch = specs.Batch([fields]) if file is None else reading.read_tasks(file, file_format, fields, tag)
    (_rehearse if dry_run else _post)(run, tenant, posting.prefixed(batch, id_prefix) if id_prefix else batch, as_json)


@asynchronous
async def _post(run: str, tenant: str | None, batch: "Batch", as_json: bool) -> None:
    from agents_run.task_files.posting import only_new, set_against

    # Giving up halfway through a long list would leave it half posted.
    async with open_run(run, tenant, patient=len(batch.tasks) > 1) as client:
        batch, present = await set_against(batch, client) if batch.source else (batch, {})
        new, notes = only_new(batch, present)
        try:
            ids = await client.task_post(new.tasks)
        except Refused as refusal:
            raise new.locate(refusal) from None
    known = len(batch.tasks) - len(ids)
    if as_json:
        every = [task["id"] for task in batch.tasks] if known else ids
        print_json({"run": client.identity.run, "tasks": every, **_counts(batch, known, notes)})
    elif len(ids) == 1:
        say(f"Posted {'task ' * ids[0].isdigit()}{ids[0]}.", _left_out(batch, known))
    else:
        named = f": {', '.join(ids[:_IDS_NAMED])}{', …' if len(ids) > _IDS_NAMED else '.'}"
        say(f"Posted {len(ids):,} tasks{named}" if ids else "Posted nothing.", _left_out(batch, known))
    for note in notes:
        warn(note)


@asynchronous
async def _rehearse(run: str, tenant: str | None, batch: "Batch", as_json: bool) -> None:
    from agents_run.task_files.posting import check_links, only_new, set_against

    present: dict[str, Task] = {}
    try:
        async with open_run(run, tenant) as client:
            batch, present = await set_against(batch, client)
    except (Refused, Unavailable) as error:
        warn(f"Read as for a run with no tasks. {error.message if isinstance(error, Refused) else error}")
    new, notes = only_new(batch, present)
    try:
        check_links(new, present)
    except Refused as refusal:
        raise new.locate(refusal) from None
    tasks = [task for task in new.tasks if task.get("id") not in present]
    known = len(batch.tasks) - len(tasks)
    if as_json:
        ids = [task.get("id") for task in batch.tasks]
        print_json(
            {"run": run.lower(), "tasks": ids, "dry_run": True, "would_post": tasks, **_counts(batch, known, notes)}
        )
    else:
        if tasks:
            print_table(["TASK", "PRIORITY", "AFTER", "TITLE", "BODY"], [_row(task) for task in tasks])
        reading = f", read as {batch.source.format}" if batch.source else ""
        say(f"Would post {counted(len(tasks), 'task')}{reading}.", _left_out(batch, known))
    for note in notes:
        warn(note)


def _counts(batch: "Batch", known: int, notes: list[str]) -> dict[str, Any]:
    return {"skipped": batch.skipped, "already_posted": known, "notes": notes}


def _left_out(batch: "Batch", known: int) -> str:
    deferred = sum(item.progress == "deferred" for item in batch.source.items) if batch.source else 0
    counts = {"finished": batch.skipped - deferred, "deferred": deferred, "already posted": known}
    parts = [f"{count:,} {what}" for what, count in counts.items() if count]
    return f" Skipped {', '.join(parts)}." if parts else ""


def _row(task: dict[str, Any]) -> list[str]:
    cells = [task.get("id", ""), task.get("priority", "normal"), listed(task.get("after", ()))]
    return [*cells, excerpt(task["title"]), excerpt(task.get("body", ""), 40)]
