"""The `agents-tool` program: its commands, and how each of them can end.

To add commands, write a module in `commands/` and list them in `_COMMANDS`. Those modules load for `--help` too, so
they import the client, rich and the like inside their functions.
"""

import atexit
import functools
import gc
import io
import os
import sys
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NoReturn

import click

from agents_tool.access import act_as_owner
from agents_tool.commands import (
    agent,
    approval,
    attachment,
    audit,
    backup,
    board,
    budget,
    demo,
    evals,
    grant,
    init,
    join,
    key,
    lease,
    log,
    login,
    memory,
    message,
    notify,
    plugin,
    policy,
    run,
    schedule,
    service,
    skill,
    stack,
    task,
    thread,
    token,
    transcript,
    user,
    view,
)
from agents_tool.output import print_json, warn
from felix_broker.core.errors import Refused, Unavailable


def _for_the_owner(command: click.Command) -> click.Command:
    """Marks a command that uses the home's keys or broker directly. The others are checked as they ask for a token."""
    callback = command.callback
    assert callback is not None

    @functools.wraps(callback)
    def checked(**options: Any) -> Any:
        act_as_owner()
        return callback(**options)

    command.callback = checked
    return command


_COMMANDS: list[click.Command] = [
    _for_the_owner(demo.demo),
    join.join,
    view.view,
    _for_the_owner(stack.up),
    _for_the_owner(stack.down),
    _for_the_owner(stack.serve),
    init.init,
    stack.doctor,
    _for_the_owner(stack.admin_token),
    backup.backup,
    backup.restore,
    run.group,
    agent.group,
    grant.group,
    task.group,
    board.group,
    lease.group,
    message.group,
    approval.group,
    notify.group,
    attachment.group,
    budget.group,
    service.group,
    thread.group,
    schedule.group,
    key.group,
    user.group,
    token.group,
    login.login,
    login.logout,
    audit.audit,
    policy.group,
    memory.group,
    skill.group,
    plugin.group,
    evals.evals,
    evals.datasets,
    log.log,
    transcript.transcript,
]
_INTERRUPTED = 130


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def main(self, args: Sequence[str] | None = None, *rest: Any, **options: Any) -> NoReturn:
        args = sys.argv[1:] if args is None else args
        # Read here, not from the command, because wrong usage must come out as JSON too.
        as_json = "--json" in takewhile(lambda word: word != "--", args)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        options["standalone_mode"] = False
        try:
            sys.exit(super().main(args, *rest, **options))
        except (click.Abort, KeyboardInterrupt):
            sys.exit(_INTERRUPTED)
        except click.ClickException as error:
            error.show()
            code = "usage" if isinstance(error, click.UsageError) else "failed"
            _exit(error.exit_code, as_json, code, error.format_message(), {})
        except Refused as refusal:
            warn(f"Error ({refusal.code}): {refusal.message}")
            _exit(1, as_json, refusal.code, refusal.message, refusal.details)
        except (Unavailable, OSError) as error:
            warn(f"Error: {error}")
            _exit(1, as_json, "unavailable" if isinstance(error, Unavailable) else "failed", str(error), {})

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # The reader has all it wanted, as with `| head`.
            _drop_output()
            return 0


def _exit(status: int, as_json: bool, code: str, message: str, details: dict[str, Any]) -> NoReturn:
    try:
        if as_json:
            print_json({"error": {"code": code, "message": message, "details": details}})
        sys.stdout.flush()
    except OSError:
        _drop_output()
    sys.exit(status)


def _drop_output() -> None:
    """Keeps Python from complaining at exit about what it could not flush."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(cls=_Program, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="felix-agents")
def main() -> None:
    """Run and inspect swarms of agents.

    Every command takes --json. Exit codes: 0 done, 1 refused or failed, 2 wrong usage.
    """
    # Collecting all that was imported would take a quarter of a short command's time, and free nothing that matters.
    atexit.register(gc.freeze)
