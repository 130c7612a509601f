"""`agents-run shell`."""

import json
import sys

import click

from agents_run.commands.reporting import INTERRUPTED, json_option, reported
from felix_broker.core.errors import Refused


@click.command()
@click.argument("run")
@click.argument("task")
@click.option("--manifest", metavar="FILE", help="The run's manifest, if it has moved.")
@json_option
@click.argument("command", nargs=-1, metavar="[-- CMD...]")
def shell(run: str, task: str, manifest: str | None, as_json: bool, command: tuple[str, ...]) -> None:
    """Open a shell in a sandbox like TASK's, in its folder. Or run CMD there.

    It sees the files and hosts that the task's agent does, with a new home and /tmp. With --json, it prints what the
    sandbox allows, and with CMD also that command's output and exit code.
    """
    import asyncio

    from agents_run.commands.signals import until_signalled

    try:
        with reported(as_json):
            code = asyncio.run(until_signalled(_visit(run, task, manifest, as_json, command)))
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit(INTERRUPTED)
    sys.exit(code if code >= 0 else 128 - code)


async def _visit(run: str, task: str, manifest: str | None, as_json: bool, command: tuple[str, ...]) -> int:
    from agents_run.commands.progress import tell
    from agents_run.runner.task_sandbox import task_sandbox
    from agents_run.sandbox.commands import run_in
    from agents_run.sandbox.environment import shell as usual_shell
    from agents_run.sandbox.visit import attend

    async with task_sandbox(run, task, manifest) as visit:
        policy = visit.sandbox.policy
        writable = list(map(str, policy.writable))
        facts = {"run": run, "task": visit.task.id, "agent": visit.agent, "folder": str(policy.cwd)}
        about: dict[str, object] = {**facts, "writable": writable, "network": policy.network}
        if not (as_json or command):
            tell(f"This is the sandbox of {visit.agent}, in {policy.cwd}. Leave it with `exit`.")
            tell(
                f"It can write {', '.join(writable) or 'nothing'}, and reach {', '.join(policy.network) or 'no host'}."
            )
        if policy.is_clone and not (as_json or command):
            tell("It is a clone with the change's work. `setup` has not been run, and what you edit is thrown away.")
        if visit.task.status == "claimed" and not (as_json or policy.is_clone):
            tell(f"{visit.agent} is at work on this task, and you hold no lease: it may overwrite what you change.")
        try:
            if not as_json:
                return await attend(visit.sandbox, command or [usual_shell()], visit.env)
            ended = await run_in(visit.sandbox, command, b"", visit.env) if command else None
        except OSError as error:
            raise Refused(
                "invalid", f"{(command or ['The shell'])[0]} cannot be started there: {error.strerror}."
            ) from None
        finally:
            for notice in visit.sandbox.notices():
                tell(notice)
        if ended:
            streams = {"stdout": bytes(ended.stdout), "stderr": ended.stderr_tail}
            about |= {"exit_code": ended.code} | {name: data.decode(errors="replace") for name, data in streams.items()}
        click.echo(json.dumps(about))
        return ended.code if ended else 0
