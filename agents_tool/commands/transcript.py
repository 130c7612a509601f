"""`transcript`."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from agents_tool import display
from agents_tool.access import open_run
from agents_tool.options import on_broker, run_argument
from agents_tool.output import Styled, print_json, say, say_block
from felix_broker.core.money import dollars
from felix_broker.core.wording import counted

if TYPE_CHECKING:
    from agents_run.reports.messages import Turn

_FOLDED_CHARS = 3_000
_STYLES = {"system": "dim", "user": "bold magenta", "assistant": "bold cyan", "tool": "bold"}


@click.command()
@run_argument
@click.argument("task")
@click.option("--full", is_flag=True, help="Show long system prompts and tool results whole, as the JSON does.")
@on_broker
async def transcript(run: str, task: str, full: bool, tenant: str | None, as_json: bool) -> None:
    """Show a task's conversation with its model: prompts, replies, tool calls and what each reply cost."""
    import dataclasses

    from agents_tool.transcripts.conversation import turns_of

    async with open_run(run, tenant) as client:
        [found] = await client.task_list(tasks=[task], brief=True)
        turns = await turns_of(client, found.id)
    microusd = sum(turn.microusd for turn in turns)
    if as_json:
        about = {"run": client.identity.run, "task": found.id, "title": found.title, "status": found.status}
        print_json(about | {"microusd": microusd, "turns": [dataclasses.asdict(turn) for turn in turns]})
        return
    calls = counted(sum(turn.model is not None for turn in turns), "model call")
    say(Styled(found.id, "bold"), f"  {found.title}  ", Styled(f"{found.status}, {calls}, {dollars(microusd)}", "dim"))
    if not turns:
        say("No call to a model or a tool was made for this task through Felix.")
        say("For its body and result: ", display.command_line(client.identity, "task show", found.id))
    holder = None
    for turn in turns:
        if holder != (holder := (turn.agent, turn.attempt)):
            say()
            say(Styled(f"── {turn.agent}{f', attempt {turn.attempt}' if turn.attempt else ''} ──", "yellow"))
        _show(turn, full)


def _show(turn: "Turn", full: bool) -> None:
    cost = f"{'about ' * turn.estimate}{dollars(turn.microusd)}"
    facts = f"  {turn.model}, {counted(turn.tokens, 'token')}, {cost}" if turn.model else ""
    name = f"result of {turn.tool or 'a tool'}" if turn.role == "tool" else turn.role
    say()
    failure = "" if turn.error is None else "  failed" + f": {turn.error}" * (turn.error != "failed")
    say(Styled(name, _STYLES[turn.role]), Styled(failure, "red"), Styled(facts, "dim"))
    if turn.thinking:
        say_block(turn.thinking, "  ~ ")
    if turn.text:
        say_block(turn.text if full or turn.role in ("user", "assistant") else _folded(turn.text), "  │ ")
    for call in turn.tool_calls:
        say("  → ", Styled(call.name, "bold"))
        if arguments := _readable(call.arguments):
            say_block(arguments, "      ")


def _folded(text: str) -> str:
    """A program says what went wrong at the end."""
    if (left_out := len(text) - _FOLDED_CHARS) < _FOLDED_CHARS // 10:
        return text
    half = _FOLDED_CHARS // 2
    return f"{text[:half]}\n[… {left_out:,} characters, which --full shows …]\n{text[-half:]}"


def _readable(arguments: str) -> str:
    """Each on its own line, and a text as it would be typed."""
    with suppress(ValueError, AttributeError, RecursionError):
        fields = json.loads(arguments).items()
        shown = {name: each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for name, each in fields}
        return "\n".join(
            f"{name}:\n  " + text.replace("\n", "\n  ") if "\n" in text else f"{name}: {text}"
            for name, text in shown.items()
        )
    return arguments
