"""The `agents-tool` program."""

from typing import Any

import click

from agents_tool.commands import stack
from broker.core.errors import Refused, Unavailable


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (Refused, Unavailable) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Group, commands=[stack.serve, stack.up, stack.down, stack.doctor])
def main() -> None:
    """Run and inspect swarms of agents."""
