"""The `agents-run` program."""

import json
from contextlib import nullcontext
from typing import Any

import click

from agents_run.commands.backlog import backlog
from agents_run.commands.evals import case, compare, eval_
from agents_run.commands.fork import fork
from agents_run.commands.reporting import json_option, reported
from agents_run.commands.services import deploy, serve
from agents_run.commands.shell import shell
from agents_run.commands.swarm import check, swarm
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (Refused, Unavailable) as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Group,
    commands=[swarm, backlog, deploy, serve, eval_, compare, case, fork, check, shell],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="felix-agents")
def main() -> None:
    """Run a swarm from a manifest, serve, evaluate or fork one, land a backlog of changes, or run workers."""


@main.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--token-file", metavar="FILE", help="The worker's token. Default: FELIX_TOKEN or FELIX_TOKEN_FILE.")
@click.option(
    "--jobs", type=click.IntRange(1, limits.CLAIMS_PER_AGENT), default=1, metavar="N", help="Tasks at once. Default: 1."
)
@click.option("--queue", metavar="NAME", help="Take tasks from this queue only.")
@click.option("--until-idle", is_flag=True, help="Exit once no task is left that can still run.")
@click.option(
    "--proxy",
    is_flag=True,
    help="Charge CMD's model calls to its task, through the broker, and let it act as the agent.",
)
@click.option("--sandbox", is_flag=True, help="Confine CMD to the current folder, with no network. Implies --proxy.")
@click.option("--network", multiple=True, metavar="HOST", help="With --sandbox: a host that CMD may reach.")
@click.option("--read", multiple=True, metavar="PATH", help="With --sandbox: a further file or folder to read.")
@click.option("--write", multiple=True, metavar="PATH", help="With --sandbox: a further folder to write.")
@click.option("--env", multiple=True, metavar="NAME", help="With --sandbox: a variable that CMD inherits.")
@click.option("--memory", metavar="SIZE", help="With --sandbox: the most for each task. Default: 4G.")
@json_option
@click.argument("command", nargs=-1, required=True, metavar="-- CMD...")
def exec_(
    token_file: str | None, sandbox: bool, env: tuple[str, ...], as_json: bool, command: tuple[str, ...], **options: Any
) -> None:
    """Run CMD once for each task, with no shell.

    The task's body is on stdin, and FELIX_TASK_FILE names a JSON file with the whole claim. Stdout is the result, and
    a non-zero exit fails the attempt. Ctrl-C stops the commands and hands their tasks back.
    """
    import asyncio
    import logging
    from contextlib import suppress

    from agents_run.commands.signals import until_signalled
    from agents_run.runner.command_worker import work
    from felix_broker.client.agent import find_token

    allowed = {name: value for name in ("network", "read", "write", "memory") if (value := options.pop(name))}
    if (allowed or env) and not sandbox:
        raise click.UsageError(f"--{next(iter(allowed), 'env')} applies only with --sandbox.")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("felix_agents").setLevel(logging.INFO)
    with reported(as_json) if as_json else nullcontext(), suppress(asyncio.CancelledError):
        options |= {"sandbox": allowed if sandbox else None, "env": env, "token_file": token_file}
        succeeded = asyncio.run(until_signalled(work(find_token(token_file), command, **options)))
        if as_json:
            click.echo(json.dumps({"succeeded": succeeded}))
