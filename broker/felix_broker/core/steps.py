"""Model calls and tool calls. Those made under a task's claim are its steps, from which a later attempt carries on.

A model call is logged with its settlement in one commit, so a call is never paid for and then forgotten.
"""

import re
from typing import Annotated

from pydantic import Field

from felix_broker.core import budgets, limits, marks
from felix_broker.core.artifacts import text_fields, text_names
from felix_broker.core.commands import Command, Count, InlineText, Key, Line, Meta, Ref
from felix_broker.core.errors import Refused
from felix_broker.core.lifecycle import find_task
from felix_broker.core.records import ModelCall, OnCall, ToolCall
from felix_broker.core.rules import CARRIED, FROM_RECORDS, Decision, Record, Turn, decides, denial, folds, present
from felix_broker.core.state import State, ThreadTurn

CARRIED["model_call"] = ("kind", "model", "code", "meta", *text_names("prompt"), *text_names("response"))
CARRIED["tool_call"] = ("kind", "tool", "call", "code", "meta", *text_names("arguments"), *text_names("result"))

_STEPS_PER_PAGE = limits.PAGE_ITEMS // 5
_ERRORS_PER_TURN = 16
_TOOL_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)


class Step(Command):
    task: Key | None = None
    fence: Count | None = None
    duration_ms: Count = 0
    code: Annotated[str, Field(pattern=r"^[a-z_]{1,64}$")] | None = None
    """Why it failed, if it did."""
    meta: Meta | None = None


class LogModelCall(Step):
    reservation: Count
    microusd: Count | None = None
    """Absent if the cost is unknown. The reservation is then charged in full, as an estimate."""
    estimate: bool = False
    """The cost and the counts are a bound, and not what the provider measured."""
    model: Line
    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    prompt: InlineText = ""
    prompt_ref: Ref | None = None
    response: InlineText = ""
    response_ref: Ref | None = None
    thinking: InlineText = ""
    """The model's reasoning, where `response` does not hold it."""
    thinking_ref: Ref | None = None
    follows: Count | None = None
    """The call whose conversation this continues. `prompt` then holds only what is new."""


class LogToolCall(Step):
    tool: Key
    call: Key | None = None
    arguments: InlineText = ""
    arguments_ref: Ref | None = None
    result: InlineText = ""
    result_ref: Ref | None = None
    reading: marks.Reading | None = None


class ListSteps(Command):
    task: Key
    cursor: Count = 0


class Connect(Command):
    host: Key
    reason: Line


class Change(Command):
    path: Key
    reason: Line


def _common(turn: Turn, command: Step) -> OnCall:
    given = present(task=command.task, code=command.code, meta=command.meta)
    fields: OnCall = {"duration_ms": command.duration_ms, **given}
    task = find_task(turn.state, command.task) if command.task else None
    # A worker that was superseded still reports what it spent, but must not add to its successor's conversation.
    if task and task.fence and (task.holder, task.fence) == (turn.agent.name, command.fence) and task.status != "done":
        fields["fence"] = task.fence
    return fields


@decides(None, "closes", tokens=("runtime",))
def model_call_log(turn: Turn, command: LogModelCall) -> Decision:
    state = turn.state
    total = command.input_tokens + command.output_tokens
    cost = None if command.microusd is None else {"microusd": command.microusd, "tokens": total}
    settled = budgets.settlement(turn, command.reservation, cost, estimate=command.estimate)
    call: ModelCall = {
        "kind": "model_call",
        "model": command.model,
        "reservation": command.reservation,
        "input_tokens": command.input_tokens,
        "output_tokens": command.output_tokens,
        "cache_read_tokens": command.cache_read_tokens,
        "cache_write_tokens": command.cache_write_tokens,
        **_common(turn, command),
        **present(microusd=command.microusd, estimate=command.estimate or None, follows=command.follows),
        **text_fields(state, "prompt", command.prompt, command.prompt_ref),
        **text_fields(state, "response", command.response, command.response_ref),
    }
    if command.thinking or command.thinking_ref:
        call = {**call, **text_fields(state, "thinking", command.thinking, command.thinking_ref)}
    return Decision([call, settled], {"id": state.offset + 1, "step": "fence" in call})


@decides("spend.write", tokens=("runtime",))
def tool_call_log(turn: Turn, command: LogToolCall) -> Decision:
    state = turn.state
    more = present(call=command.call) | text_fields(state, "arguments", command.arguments, command.arguments_ref)
    more |= text_fields(state, "result", command.result, command.result_ref)
    call: ToolCall = {"kind": "tool_call", "tool": command.tool, **_common(turn, command), **more}
    has_read = command.reading and "fence" in call
    marked = marks.marking(state, call["task"], command.tool, command.reading) if has_read else []
    return Decision([call, *marked], {"id": state.offset + 1, "step": "fence" in call})


@decides(None, tokens=("agent", "runtime"))
def sandbox_connect(turn: Turn, command: Connect) -> Decision:
    """A connection that a sandbox has turned away. Being refused here too is what puts it on the log."""
    raise Refused("denied", f"{command.reason.removesuffix('.')}.", {"resource": command.host})


@decides(None, tokens=("agent", "runtime"))
def backlog_change(turn: Turn, command: Change) -> Decision:
    """The same for a file in a diff that a backlog has turned away."""
    raise Refused("denied", f"{command.reason.removesuffix('.')}.", {"resource": command.path})


@decides("task.claim", "reads", tokens=("runtime",))
def task_steps(turn: Turn, command: ListSteps) -> Decision:
    task = find_task(turn.state, command.task)
    if task.holder != turn.agent.name:
        raise denial(turn.agent, "task.claim", task.id)
    steps, end = turn.state.steps.get(task.id, []), command.cursor + _STEPS_PER_PAGE
    page = [{"id": offset, FROM_RECORDS: [offset]} for offset in steps[command.cursor : end]]
    return Decision([], {"steps": page, "cursor": end if end < len(steps) else None})


def _add_step(state: State, record: OnCall) -> None:
    if "fence" in record:
        state.steps.setdefault(record["task"], []).append(record["offset"])


@folds
def model_call(state: State, record: ModelCall) -> None:
    _add_step(state, record)
    if isinstance(judged := record.get("meta", {}).get("guard"), str) and "code" not in record:
        state.verdicts[judged] = record["offset"]
    if state.thread and (turn := state.thread.started):
        counts: Record = record
        turn.usage = {name: total + counts.get(name, 0) for name, total in turn.usage.items()}
        _note_error(turn, "(model)", record.get("code"))


@folds
def tool_call(state: State, record: ToolCall) -> None:
    _add_step(state, record)
    if state.thread and (turn := state.thread.started):
        # A name that was refused may be any text of a caller's, and a ledger is not erased with the thread.
        is_real = record.get("code") != "permission_denied" and _TOOL_NAME.fullmatch(record["tool"])
        _note_error(turn, record["tool"] if is_real else "(refused)", record.get("code"))


def _note_error(turn: ThreadTurn, tool: str, code: str | None) -> None:
    """A call that a person denied or that was interrupted has not gone wrong."""
    is_error = code not in (None, "user_aborted", "interrupted", "unknown_outcome")
    if is_error and (error := f"{tool} {code}") not in turn.errors and len(turn.errors) < _ERRORS_PER_TURN:
        turn.errors.append(error)
