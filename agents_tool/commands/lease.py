"""`lease list`, `break`, `check` and `run`."""

import math
import os
import sys

import click

from agents_tool import display
from agents_tool.access import open_run
from agents_tool.options import duration, on_broker, run_argument, tenant_option
from agents_tool.output import inert, json_option, print_json, print_table, say


@click.group("lease")
def group() -> None:
    """See who holds which paths, hold some for a command, or take a lease away."""


@group.command("list")
@run_argument
@click.option("--agent", metavar="NAME", help="Only this agent's.")
@on_broker
async def list_leases(run: str, agent: str | None, tenant: str | None, as_json: bool) -> None:
    """List the leases that are held, oldest first."""
    from agents_tool.paging import gather

    async with open_run(run, tenant) as client:
        leases = [vars(each) for each in await gather(client.lease_list) if not agent or each.agent == agent.lower()]
    if as_json:
        print_json(leases)
    elif leases:
        display.show_leases(leases)
    else:
        say(f"{agent or 'Nobody'} holds {'no' if agent else 'a'} lease.")


@group.command("break")
@run_argument
@click.argument("fence", type=click.IntRange(1))
@on_broker
async def break_lease(run: str, fence: int, tenant: str | None, as_json: bool) -> None:
    """Take a lease from its holder. FENCE is the number that `lease list` shows."""
    async with open_run(run, tenant) as client:
        lease = await client.lease_break(fence)
    if as_json:
        print_json(vars(lease))
    else:
        say(f"{lease.agent} no longer holds {', '.join(lease.keys)}.")


@group.command("check")
@run_argument
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option("--as", "editors", metavar="NAME", multiple=True, help="Pass over the files that this agent holds.")
@click.option("--stdin", is_flag=True, help="Also read files, relative to the repository, as `git diff -z` lists them.")
@tenant_option
@json_option
def check(
    run: str, files: tuple[str, ...], editors: tuple[str, ...], stdin: bool, tenant: str | None, as_json: bool
) -> None:
    """Say who has leased these files. Exits with 1 if anyone has."""
    import asyncio

    from felix_broker.client.dicts import FileConflict
    from felix_broker.client.file_checks import leased_files, printable
    from felix_broker.client.paths import lease_key

    if not files and not stdin:
        raise click.UsageError("Name at least one file, or give --stdin.")
    keys = [lease_key(printable(file.strip())) for file in files]
    if stdin:
        keys += filter(None, os.fsdecode(sys.stdin.buffer.read()).split("\0"))

    async def ask() -> list[FileConflict]:
        async with open_run(run, tenant) as client:
            return await leased_files(client, keys, editors)

    conflicts = asyncio.run(ask())
    if as_json:
        print_json(conflicts)
    elif conflicts:
        rows = [[c["path"], c["holder"], c["held"], c.get("task", ""), c.get("reason", "")] for c in conflicts]
        print_table(["FILE", "HOLDER", "LEASE", "TASK", "REASON"], rows)
    else:
        say(f"Nobody{' else' * bool(editors)} has leased these files.")
    sys.exit(1 if conflicts else 0)


class _WithCommand(click.Command):
    """click drops `--`, after which the keys could not be told from the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        command = args[split + 1 :]
        rest = super().parse_args(ctx, args[:split])
        if not command and not ctx.resilient_parsing:
            raise click.UsageError("Put the command after --, as in: lease run RUN 'src/**' -- make", ctx)
        ctx.params["command"] = command
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


@group.command("run", cls=_WithCommand)
@run_argument
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@click.option("--shared", is_flag=True, help="Let others hold shared leases on the same keys.")
@click.option("--wait", "wait_s", type=duration, help="Give up after this long, or at once if 0.  [default: never]")
@click.option("--reason", metavar="TEXT", help="What others are told.  [default: the program's name]")
@tenant_option
@json_option
def run_command(
    run: str,
    keys: tuple[str, ...],
    shared: bool,
    wait_s: float | None,
    reason: str | None,
    tenant: str | None,
    as_json: bool,
    command: list[str],
) -> None:
    """Hold leases for the life of a command, and exit with its code. It is stopped if they are lost."""
    import asyncio

    from agents_tool.leasing.holding import Wanted, hold_and_run

    # Only the program is named, since its arguments may hold secrets and the reason goes on the log.
    reason = reason or f"running {inert(command[0].rpartition('/')[2][:100])}"
    wanted = Wanted(keys, shared, reason, math.inf if wait_s is None else wait_s)
    sys.exit(asyncio.run(hold_and_run(run, tenant, wanted, command)))
