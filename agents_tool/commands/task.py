"""`task post`, `list`, `show`, `cancel`, `requeue` and `wait`."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from agents_tool import display
from agents_tool.access import open_run
from agents_tool.options import (
    asynchronous,
    budget_option,
    budget_tokens_option,
    duration,
    on_broker,
    run_argument,
    tenant_option,
)
from agents_tool.output import json_option, print_json, say, warn
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.names import PRIORITIES, STATUSES
from felix_broker.core.wording import counted

if TYPE_CHECKING:
    from agents_tool.task_files.specs import Batch
    from felix_broker.client.agent import Agent
    from felix_broker.client.answers import Task
    from felix_broker.client.dicts import TaskOutcome

_IDS_NAMED = 10
_WAIT_SLICE_S = 60


@click.group("task")
def group() -> None:
    """Post, inspect, cancel and requeue tasks."""


@group.command()
@run_argument
@click.argument("title", required=False)
@click.option("--file", "-f", metavar="F", help="Post the tasks in F, or in stdin for -.")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["json", "jsonl", "yaml", "lines"], case_sensitive=False),
    help="How to read F.  [default: by its extension, else its first line]",
)
@click.option("--body", help="What the worker is given.")
@click.option("--body-file", metavar="F", help="Take the body from F, or from stdin for -.")
@click.option("--id", metavar="ID", help="Posting the same id and content again changes nothing.")
@click.option("--queue", metavar="NAME", help="[default: default]")
@click.option("--priority", type=click.Choice(PRIORITIES, case_sensitive=False), help="[default: normal]")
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
    body_file: str | None,
    tenant: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Post one task, or a file of them.

    F is JSON, JSON Lines, YAML or one title a line. The other options then fill in what its tasks leave out. A mistake
    anywhere in F posts nothing.
    """
    from agents_run.files.text import read_verbatim
    from agents_tool.task_files import reading, specs

    fields = {name: value for name, value in options.items() if value not in (None, ())}
    if (file is None) == ("title" not in fields):
        raise click.UsageError(f"After the run, here {run!r}, give either a TITLE or --file.")
    if file is not None and "id" in fields:
        raise click.UsageError("--id names one task. With --file, put each id in the file.")
    if file is None and file_format is not None:
        raise click.UsageError("--format goes with --file.")
    if body_file is not None:
        if "body" in fields or body_file == file:
            raise click.UsageError("--body-file cannot go with --body, or be the same as --file.")
        fields["body"] = read_verbatim(body_file)
    specs.check({"title": "options"} | fields)
    _post(
        run, tenant, specs.Batch([fields]) if file is None else reading.read_tasks(file, file_format, fields), as_json
    )


@asynchronous
async def _post(run: str, tenant: str | None, batch: "Batch", as_json: bool) -> None:
    # Giving up halfway through a long list would leave it half posted.
    async with open_run(run, tenant, patient=len(batch.tasks) > 1) as client:
        try:
            ids = await client.task_post(batch.tasks)
        except Refused as refusal:
            raise batch.locate(refusal) from None
    if as_json:
        print_json({"run": client.identity.run, "tasks": ids})
    elif len(ids) == 1:
        say(f"Posted {ids[0]}.")
    else:
        say(f"Posted {len(ids):,} tasks: {', '.join(ids[:_IDS_NAMED])}{', …' if len(ids) > _IDS_NAMED else '.'}")


@group.command("list")
@run_argument
@click.option("--status", type=click.Choice(STATUSES, case_sensitive=False), help="Only tasks with this status.")
@click.option("--queue", metavar="NAME", help="Only tasks in this queue.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the first N.")
@on_broker
async def list_tasks(
    run: str, status: str | None, queue: str | None, limit: int | None, tenant: str | None, as_json: bool
) -> None:
    """List tasks, oldest first. The JSON has their results too."""
    tasks = []
    async with open_run(run, tenant) as client:
        async for task in client.all_tasks(status, queue=queue, brief=not as_json):
            tasks.append(vars(task))
            if len(tasks) == limit:
                break
    if as_json:
        print_json(tasks)
    elif tasks:
        display.show_tasks(tasks)
    else:
        say("No tasks match." if status or queue else "No tasks yet.")


@group.command()
@run_argument
@click.argument("task")
@on_broker
async def show(run: str, task: str, tenant: str | None, as_json: bool) -> None:
    """Show a task with its body, attempts and result."""
    async with open_run(run, tenant) as client:
        (found,) = await client.task_list(tasks=[task])
    if as_json:
        print_json(vars(found))
    else:
        display.show_task(vars(found), client.identity)


@group.command()
@run_argument
@click.argument("tasks", metavar="TASK...", nargs=-1, required=True)
@on_broker
async def cancel(run: str, tasks: Sequence[str], tenant: str | None, as_json: bool) -> None:
    """Cancel tasks that are not done."""
    async with open_run(run, tenant) as client:
        await _change_each(client.task_cancel, tasks, as_json)


@group.command()
@run_argument
@click.argument("tasks", metavar="[TASK]...", nargs=-1)
@click.option("--dead", is_flag=True, help="Every dead task.")
@on_broker
async def requeue(run: str, tasks: Sequence[str], dead: bool, tenant: str | None, as_json: bool) -> None:
    """Give dead or cancelled tasks all their attempts again."""
    if dead == bool(tasks):
        raise click.UsageError("Give either the tasks' ids or --dead.")
    async with open_run(run, tenant) as client:
        if dead:
            tasks = [task.id async for task in client.all_tasks("dead", brief=True)]
        await _change_each(client.task_requeue, tasks, as_json)
    if not tasks and not as_json:
        say("No task is dead.")


async def _change_each(change: Callable[[str], Awaitable["TaskOutcome"]], ids: Sequence[str], as_json: bool) -> None:
    changed: list[dict[str, str]] = []
    for task_id in dict.fromkeys(ids):
        try:
            answer = await change(task_id)
        except Refused as refusal:
            raise Refused(refusal.code, refusal.message, refusal.details | {"changed": changed}) from None
        changed.append({"id": answer["task"], "status": answer["status"]})
        if not as_json:
            say(f"{answer['task']} is {answer['status']}.")
    if as_json:
        print_json(changed)


@group.command()
@run_argument
@click.argument("tasks", metavar="[TASK]...", nargs=-1)
@click.option("--timeout", "timeout_s", type=duration, help="Give up after this long.  [default: never]")
@on_broker
async def wait(run: str, tasks: Sequence[str], timeout_s: float | None, tenant: str | None, as_json: bool) -> None:
    """Wait until tasks (by default all) can go no further.

    Exits with 0 if every one is done, else with 1.
    """
    async with open_run(run, tenant, patient=True, load_texts=as_json) as client:
        found = await _wait(client, tasks, float("inf") if timeout_s is None else timeout_s)
    undone = [vars(task) for task in found if task.status != "done"]
    if as_json:
        print_json([vars(task) for task in found])
    elif undone:
        display.show_tasks(undone)
    else:
        say(f"{counted(len(found), 'task')} done.")
    if undone:
        warn(f"Not done: {len(undone):,} of {counted(len(found), 'task')}.")
        raise SystemExit(1)


async def _wait(client: "Agent", ids: Sequence[str], timeout_s: float) -> "list[Task]":
    deadline = time.monotonic() + timeout_s
    pages = [list(ids[start : start + limits.PAGE_ITEMS]) for start in range(0, len(ids), limits.PAGE_ITEMS)]
    for page in pages or [[]]:
        while (left_s := deadline - time.monotonic()) > 0:
            answer = await client.call("task_wait", tasks=page or None, wait_s=min(left_s, _WAIT_SLICE_S))
            if answer["settled"] or (await client.run_show())["ended"]:
                break
    return await client.task_wait(ids or None, wait_s=0)
