"""What a person is told of an event: a line of text, the facts, and the commands that deal with it."""

import json
import shlex
from typing import NamedTuple

from felix_broker.core.budgets import describe_budget
from felix_broker.core.durations import format_duration
from felix_broker.core.money import UNITS, dollars, raise_arguments, spoken
from felix_broker.core.names import NOTICE, ROLLBACK
from felix_broker.core.rules import Answer, Record, present
from felix_broker.core.state import State
from felix_broker.core.wording import command_line, counted, excerpt

_QUOTE_CHARS = 300
_FACT_CHARS = 1_000


class News(NamedTuple):
    text: str
    data: Answer
    commands: list[str]


def of_record(state: State, record: Record) -> News:
    """For a record that asks a person, reports a dead task, meets a budget or gives a notice about a service."""
    match record["kind"]:
        case "approval_asked":
            return _approval(state, record)
        case "message_sent":
            return _question(state, record)
        case "board_put" if record["key"].startswith(ROLLBACK):
            return _rollback(state, record["key"].removeprefix(ROLLBACK), json.loads(record["value"]))
        case "board_put":
            service = record["key"].removeprefix(NOTICE)
            return News(
                record["value"], {"service": service}, [command_line(state.live.tenant, service, "service show")]
            )
        case "task_dead":
            return dead_task(state, record["task"])
        case "task_unfunded":
            return spent_budget(state, f"task/{record['task']}", {unit: record.get(unit, 0) for unit in UNITS})
    return spent_budget(state, record["resource"], record["needs"])


def _rollback(state: State, service: str, evidence: Answer) -> News:
    text = f"The canary of {service} was rolled back, and gets no more threads. {evidence.pop('text')}"
    return News(text, {"service": service} | evidence, [command_line(state.live.tenant, service, "service show")])


def _approval(state: State, record: Record) -> News:
    number, tool, question = str(record["offset"]), record.get("tool"), _text(record, "question")
    task = f" for task {record['task']}" if "task" in record else ""
    if state.thread:
        # An event is stored until it is delivered, where deleting the thread would not erase it.
        question, task = "…", f" in a thread of {state.thread.service}"
    if tool:
        text = f"{record['by']} wants to use {tool}{task}: {excerpt(question, _QUOTE_CHARS)}"
        commands = [state.command_line(f"approval {verb}", number) for verb in ("show", "approve", "deny")]
    else:
        text = f'{record["by"]} asks{task}: "{excerpt(question, _QUOTE_CHARS)}"'
        commands = [state.command_line("approval answer", number, "TEXT")]
        if record["options"]:
            text += f" The options are: {excerpt(' / '.join(record['options']), _QUOTE_CHARS)}"
    facts = present(approval=record["offset"], agent=record["by"], task=record.get("task"), tool=tool)
    options = [excerpt(option) for option in record["options"]]
    return News(text, facts | {"question": question[:_FACT_CHARS], "options": options}, commands)


def _question(state: State, record: Record) -> News:
    question, asker = _text(record, "body"), record["by"]
    reply = state.command_line("message send", asker, "TEXT", options=f"--reply-to {record['offset']}")
    facts = {"message": record["offset"], "agent": asker, "to": record["to"], "question": question[:_FACT_CHARS]}
    return News(f'{asker} asks {record["to"]}: "{excerpt(question, _QUOTE_CHARS)}"', facts, [reply])


def dead_task(state: State, task_id: str) -> News:
    task = state.tasks[task_id]
    last = task.attempts[-1] if task.attempts else None
    causes = {"lost": "its worker went silent", "timeout": "it ran out of time"}
    reason = (last and (last.reason.strip() or causes.get(last.cause))) or "no reason was given"
    text = f'Task {task.id} ("{excerpt(task.title)}") is dead: {excerpt(reason, _QUOTE_CHARS)}'
    commands = [state.command_line(f"task {verb}", task.id) for verb in ("show", "requeue")]
    return News(text, {"task": task.id, "title": task.title, "reason": reason}, commands)


def spent_budget(state: State, scope: str, needs: dict[str, int]) -> News:
    budget = describe_budget(state, scope)
    limited = [unit for unit in UNITS if budget[f"limit_{unit}"] is not None]
    amounts = [f"{spoken(budget[f'spent_{u}'], u)} of {spoken(budget[f'limit_{u}'], u)}" for u in limited]
    whose = "the run" if scope == "run" else scope.replace("/", " ", 1)
    text = f"The budget of {whose} is too small for the next call. It has spent {' and '.join(amounts) or 'it all'}."
    arguments = raise_arguments(budget, needs)
    commands = [state.command_line("budget set", options=shlex.join(arguments))] if arguments else []
    return News(text, budget | {"needs": needs}, commands)


def stalled(run: Answer, tenant: str, now_ms: int) -> News:
    """`run` is as `describe_run` gives it, here and in `finished`."""
    counts = {"ready": run["tasks"]["ready"], "stuck": run["waiting"]["stuck"], "claimed": run["tasks"]["claimed"]}
    tasks = ", ".join(f"{count:,} {status}" for status, count in counts.items() if count)
    text = f"Nothing has moved for {format_duration(now_ms - run['moved_ms'])}. Tasks: {tasks}."
    return News(text, counts | {"moved_ms": run["moved_ms"]}, [command_line(tenant, run["run"], "run show")])


def finished(run: Answer, tenant: str, outcome: str = "") -> News:
    """`outcome` is what a backlog says of itself, since it counts changes and not tasks."""
    tasks = run["tasks"]
    rest = "".join(f", {count:,} {status}" for status, count in tasks.items() if count and status != "done")
    cost = f" It spent {dollars(run['spent_microusd'])}." if run["spent_microusd"] else ""
    start = "It has ended" if run["ended"] else "No work is left"
    text = (outcome or f"{start}: {tasks['done']:,} of {counted(sum(tasks.values()), 'task')} done{rest}.") + cost
    facts = {name: run[name] for name in ("ended", "tasks", "spent_microusd", "spent_tokens")}
    return News(text, facts, [command_line(tenant, run["run"], "run report")])


def _text(record: Record, field: str) -> str:
    return str(record[field]) if field in record else f"{record[f'{field}_preview']}…"
