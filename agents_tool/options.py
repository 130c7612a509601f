"""What many commands' signatures share."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec

import click

from agents_tool.durations import parse_duration_s

P = ParamSpec("P")


def duration(text: str) -> float:
    """An option's type. click reports the `ValueError` as wrong usage, and takes the metavar from this name."""
    return parse_duration_s(text)


run_argument = click.argument("run")
tenant_option = click.option("--tenant", metavar="NAME", help="Whose runs.  [default: the token's, else default]")
expires_option = click.option(
    "--expires", "expires_s", type=duration, help="How long the token lasts, such as 12h.  [default: for ever]"
)


def asynchronous(command: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, None]:
    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> None:
        import asyncio

        asyncio.run(command(*args, **kwargs))

    return run
