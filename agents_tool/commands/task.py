"""`task list`, `show`, `cancel`, `requeue`, `update`, `redo` and `wait`."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from agents_tool import display
from agents_tool.access import may_mend, open_run
from agents_tool.commands.task_post import post
from agents_tool.options import asynchronous, duration, on_broker, run_argument, tenant_option, text_or_file
from agents_tool.output import json_option, print_json, say, warn
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.names import PRIORITIES, STATUSES
from felix_broker.core.wording import counted, listed

if TYPE_CHECKING:
    from felix_broker.client.agent import Agent
    from felix_broker.client.answers import Task
    from felix_broker.client.dicts import TaskOutcome

_WAIT_SLICE_S = 60


@click.group("task", commands=[post])
def group() -> None:
    """Post, inspect and mend tasks."""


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
            display.show_task(vars(found), client.identity, may_mend=await may_mend(client))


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


@group.command()
@run_argument
@click.argument("task")
@click.option("--title", help="Its new title.")
@click.option("--body", help="Its new body.")
@click.option("--body-file", metavar="F", help="Take the body from F, or from stdin for -.")
@click.option("--after", multiple=True, metavar="ID", help="All that it needs, in place of its list. May be repeated.")
@click.option("--add-after", multiple=True, metavar="ID", help="One more task that it needs. May be repeated.")
@click.option("--drop-after", multiple=True, metavar="ID", help="A task that it no longer needs. May be repeated.")
@click.option("--priority", type=click.Choice(PRIORITIES, case_sensitive=False), help="Its new priority.")
@click.option("--queue", metavar="NAME", help="The queue to move it to.")
@click.option("--assignee", metavar="AGENT", help="The only agent that may claim it, or '*' for anybody.")
@tenant_option
@json_option
def update(run: str, task: str, body_file: str | None, tenant: str | None, as_json: bool, **options: Any) -> None:
    """Edit a task that is neither claimed nor done."""
    changes = {name: value for name, value in options.items() if value not in (None, ())}
    if body_file is not None:
        changes["body"] = text_or_file("--body", changes.get("body"), body_file, "--body-file")
    if not changes:
        raise click.UsageError("Say what to change, such as --body TEXT or --add-after ID.")
    if "after" in changes:
        changes["after"] = list(filter(None, changes["after"]))
    _update(run, task, changes, tenant, as_json)


@asynchronous
async def _update(run: str, task: str, changes: dict[str, Any], tenant: str | None, as_json: bool) -> None:
    async with open_run(run, tenant) as client:
        updated = await client.task_update(task, **changes)
    if as_json:
        print_json(updated | {"id": updated["task"]})
        return
    after = f", after {listed(updated['after'])}" if updated["after"] else ""
    say(f"Updated {updated['task']}. It is {updated['status']}{after}.")
    if updated["status"] in ("dead", "cancelled"):
        say("To let it run: ", display.command_line(client.identity, "task requeue", updated["task"]))


@group.command()
@run_argument
@click.argument("task")
@click.argument("text", metavar="[FEEDBACK]", required=False)
@click.option("--feedback", metavar="TEXT", help="The same as FEEDBACK.")
@click.option("--file", "-f", metavar="F", help="Take the feedback from F, or from stdin for -.")
@tenant_option
@json_option
def redo(
    run: str, task: str, text: str | None, feedback: str | None, file: str | None, tenant: str | None, as_json: bool
) -> None:
    """Send a done task back as a new one, with its result and your feedback.

    The tasks that need it, and have not started, wait for the new one.
    """
    if text is not None and feedback is not None:
        raise click.UsageError("Give either FEEDBACK or --feedback.")
    _redo(run, task, text_or_file("FEEDBACK", feedback if text is None else text, file), tenant, as_json)


@asynchronous
async def _redo(run: str, task: str, feedback: str, tenant: str | None, as_json: bool) -> None:
    async with open_run(run, tenant) as client:
        redone = await client.task_redo(task, feedback)
    if as_json:
        print_json(redone | {"id": redone["task"]})
        return
    say(f"Sent {redone['redo_of']} back as {redone['task']}, which is {redone['status']}.")
    if redone["waiting"]:
        say(f"Now waiting for it: {listed(redone['waiting'])}.")
    if redone["started"]:
        say(f"Already at work with the old result: {listed(redone['started'])}.")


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
