"""How commands print. Whatever passes through here stays text: it is never read as markup or as a control code."""

import functools
import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import click

from felix_broker.core.inert import inert as inert

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

# rich lays out about a thousand rows a second.
_FITTED_ROWS = 500


class Styled(NamedTuple):
    text: str
    style: str
    """A rich style, such as `bold red`."""


Part = str | Styled


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def say(*parts: Part) -> None:
    """Prints one line, in colour if stdout is a terminal."""
    if sys.stdout.isatty():
        _console().print(_text(*parts), soft_wrap=True)
    else:
        print("".join(map(_plain, parts)), flush=True)


def say_block(text: str, indent: str = "  ") -> None:
    """Prints a text of many lines, indented so that none of them can pass for the command's own."""
    lines = text.replace("\r\n", "\n").rstrip("\n").split("\n")
    click.echo("\n".join(indent + inert(line.expandtabs(4)) for line in lines))


def warn(message: str) -> None:
    click.echo(inert(message), err=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Part]]) -> None:
    """Fits the table to a terminal. In a pipe each row stays whole on one line, for grep."""
    if sys.stdout.isatty() and len(rows) <= _FITTED_ROWS:
        from rich.table import Column, Table

        columns = [Column(heading, overflow="fold") for heading in headings]
        table = Table(*columns, box=None, pad_edge=False, header_style="dim")
        for row in rows:
            table.add_row(*map(_text, row))
        _console().print(table)
        return
    lines = [list(headings), *([_plain(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def _plain(part: Part) -> str:
    return inert(part if isinstance(part, str) else part.text)


def _text(*parts: Part) -> "Text":
    from rich.text import Text

    return Text.assemble(*((_plain(part), "" if isinstance(part, str) else part.style) for part in parts))


@functools.cache
def _console() -> "Console":
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False)
