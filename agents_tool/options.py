"""What many commands' signatures share."""

import functools
import sys
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec

import click

from agents_tool.output import json_option
from felix_broker.core.durations import parse_duration_s
from felix_broker.core.errors import Refused
from felix_broker.core.money import parse_dollars

P = ParamSpec("P")


def duration(text: str) -> float:
    """An option's type. click reports the `ValueError` as wrong usage, and takes the metavar from this name."""
    return parse_duration_s(text)


def usd(text: str) -> int:
    """An option's type: dollars as typed, in micro-dollars."""
    if not text or text.startswith("."):
        # All that a shell leaves of an unquoted $2 or $2.50. Taking it for fifty cents would be a guess.
        raise ValueError(f"{text[:40]!r} has no whole dollars. Write 0.50 or 2.50: a shell swallows an unquoted $2")
    return parse_dollars(text)


def text_or_file(name: str, text: str | None, file: str | None, option: str = "--file") -> str:
    """Call it outside the event loop, where Ctrl-C would not interrupt a read of stdin."""
    from agents_run.files.text import read_verbatim

    if text is not None and file is None:
        return text
    if file is not None and text is None:
        return read_verbatim(file)
    raise click.UsageError(f"Give either a {name} or {option}.")


def confirm(yes: bool, question: Callable[[], str], kept: str) -> None:
    """Only a terminal is asked. Call it outside the event loop, where Ctrl-C would not interrupt the prompt."""
    if not yes and sys.stdin.isatty() and sys.stderr.isatty() and not click.confirm(question(), err=True):
        raise Refused("cancelled", kept)


run_argument = click.argument("run")
tenant_option = click.option("--tenant", metavar="NAME", help="Whose runs.  [default: the token's, else default]")
expires_option = click.option(
    "--expires", "expires_s", type=duration, help="How long the token lasts, such as 12h.  [default: for ever]"
)
scope_option = click.option(
    "--scope", "scopes", multiple=True, metavar="S", help="A scope that it has, for services that demand one."
)
note_option = click.option("--note", metavar="TEXT", help="What it is for, as `token list` will show.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first. Only a terminal is ever asked.")
no_open_option = click.option("--no-open", is_flag=True, help="Print the viewer's address, and open no browser.")
budget_option = click.option("--budget", "budget_microusd", type=usd, help="The most it may spend, such as 2.50.")
budget_tokens_option = click.option(
    "--budget-tokens", type=click.IntRange(0), metavar="N", help="The most tokens it may use."
)


def on_broker(command: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    """For an `async` command that calls the broker. It takes `--tenant` and `--json`."""
    return tenant_option(json_option(asynchronous(command)))


def asynchronous(command: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        import asyncio

        asyncio.run(command(*args, **kwargs))

    return run
