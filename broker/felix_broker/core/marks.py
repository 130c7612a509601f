"""Which tasks have read untrusted text. A runner says where it came in, and the folds follow it from there.

No record takes a mark away. Where the log cannot tell whether text was passed on, it is taken to have been.
"""

from collections.abc import Callable, Iterable
from typing import Annotated

from pydantic import Field

from felix_broker.core import limits
from felix_broker.core.commands import Command, Key
from felix_broker.core.lifecycle import find_task
from felix_broker.core.records import LogRecord, TaskMarked
from felix_broker.core.rules import Decision, Record, Turn, decides, denial, folds, present
from felix_broker.core.state import Agent, State, Task


class Reading(Command):
    """What a call could have read of other tasks' work."""

    run: bool = False
    """Anything that they have put in the run: results, mail, the board, artifacts and leases."""
    queues: Annotated[list[Key], Field(max_length=limits.QUEUES)] = Field(default_factory=list)
    """The files that the tasks of these queues may have written."""
    task: Key | None = None
    """The result of this one."""


class AboutMark(Command):
    task: Key


class MarkTask(AboutMark):
    source: Key
    reading: Reading | None = None
    """With this, the task is marked only if a marked task could have written what was read."""


@decides(None, "closes", tokens=("runtime",))
def task_mark(turn: Turn, command: MarkTask) -> Decision:
    task = find_task(turn.state, command.task)
    if task.holder != turn.agent.name:
        raise denial(turn.agent, "task.claim", task.id)
    return Decision(marking(turn.state, task.id, command.source, command.reading), {})


@decides(None, "reads", tokens=("runtime",))
def task_mark_get(turn: Turn, command: AboutMark) -> Decision:
    return Decision([], {"source": turn.state.marked.get(command.task)})


def marking(state: State, task: str, source: str, reading: Reading | None) -> list[LogRecord]:
    via = _writer_of(state, reading) if reading else None
    if task in state.marked or state.tasks[task].status == "done" or (reading and not via):
        return []
    marked: TaskMarked = {"kind": "task_marked", "task": task, "source": source, **present(via=via)}
    return [marked]


def carried_by(state: State, agent: Agent) -> str | None:
    """A marked task whose text the agent may be passing on. A pattern or a person can have read all that is shared."""
    own = _first_marked(state, agent.claims)
    return own or (state.shared_by if not agent.claims or "run.manage" in agent.grants else None)


def _writer_of(state: State, reading: Reading) -> str | None:
    writers = [state.shared_by if reading.run else None, reading.task, *map(state.marked_queues.get, reading.queues)]
    return _first_marked(state, writers)


def _first_marked(state: State, tasks: Iterable[str | None]) -> str | None:
    return next((each for each in tasks if each in state.marked), None)


def mark(state: State, task: Task, source: str) -> None:
    state.marked.setdefault(task.id, source)
    if task.holder:
        state.marked_queues.setdefault(task.queue, task.id)


@folds
def task_marked(state: State, record: TaskMarked) -> None:
    mark(state, state.tasks[record["task"]], state.marked.get(record.get("via", ""), record["source"]))


def _written(state: State, record: Record) -> None:
    author = record["by"] and carried_by(state, state.agents[record["by"]])
    if via := _first_marked(state, [author, record.get("redo_of")]):
        mark(state, state.tasks[record["task"]], state.marked[via])
        state.shared_by = state.shared_by or via


def _claimed(state: State, record: Record) -> None:
    task = state.tasks[record["task"]]
    if via := _first_marked(state, [task.id, *task.after]):
        mark(state, task, state.marked[via])


def _told(state: State, record: Record) -> None:
    """The approval of a call is shown only to people."""
    if "tool" not in record:
        state.shared_by = state.shared_by or _first_marked(state, [record.get("task", "")])


def _shared(state: State, record: Record) -> None:
    state.shared_by = state.shared_by or carried_by(state, state.agents[record["by"]])


NOTES: dict[str, Callable[[State, Record], None]] = {
    **dict.fromkeys(("task_posted", "task_updated"), _written),
    "task_claimed": _claimed,
    **dict.fromkeys(("task_done", "task_duplicate", "task_failed", "approval_asked"), _told),
    **dict.fromkeys(("message_sent", "board_put", "lease_taken"), _shared),
}
"""What follows each kind of record, once any task is marked."""
