"""`agents-run fork`. Imports wait inside the command, so that `--help` stays quick."""

import shlex
from typing import TYPE_CHECKING

import click

from agents_run.commands.reporting import json_option
from agents_run.commands.swarm import play

if TYPE_CHECKING:
    from agents_run.commands.progress import Teller
    from agents_run.runner.running import SwarmResult


def _offset(text: str) -> int:
    """Also as the viewer shows it: #1,234."""
    digits = text.strip().removeprefix("#").replace(",", "")
    if not (digits.isascii() and digits.isdigit() and int(digits)):
        raise ValueError(f"{text!r} is not an offset. They count from 1, and `agents-tool log RUN` shows them")
    return int(digits)


@click.command()
@click.argument("run")
@click.option("--at", type=_offset, required=True, metavar="OFFSET", help="The last record to keep.")
@click.option("--manifest", "file", metavar="FILE", help="An edited manifest. Default: the one that RUN had.")
@click.option("--as", "name", metavar="RUN", help="The fork to create or resume. Default: a new one, named after RUN.")
@json_option
def fork(run: str, at: int, file: str | None, name: str | None, as_json: bool) -> None:
    """Make a new run that shares the log of RUN up to an offset, and let its swarm go on from there.

    The offset is rounded up to the end of its command. Nothing before it is paid for again, and RUN is untouched.
    Files are not rewound, and tool calls after the offset are made again.
    """

    async def work(teller: "Teller") -> "SwarmResult":
        from agents_run.commands.progress import tell
        from agents_run.runner.forks import fork_run
        from agents_run.runner.running import SwarmResult

        made = await fork_run(run, at, name, file)
        tell(f"{made.run} shares the log of {run} up to offset {made.at}.")
        tell("Files are not rewound: it finds them as they are now, and makes any later tool call again.")
        if made.file is None:
            tell(
                f"It has no manifest, so nothing is started. Each agent needs: agents-tool agent rotate {made.run} NAME"
            )
            return SwarmResult(made.run, "", 0, 0)
        again = [
            "agents-run",
            "fork",
            run,
            "--at",
            str(made.at),
            "--as",
            made.run,
            *["--manifest", file or ""] * bool(file),
        ]
        return await teller.follow(made.file, made.text, made.run, shlex.join(again))

    play(work, as_json)
