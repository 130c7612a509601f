from collections.abc import AsyncIterator, Callable
from pathlib import Path

import click
import uvloop

from benchmarks import (
    backlog,
    crowd,
    evals,
    failover,
    flood,
    growth,
    hooks,
    idle,
    leases,
    locomo,
    mcp_start,
    memory,
    proxy,
    runs,
    sandbox,
    shapes,
    task_lists,
    tool_retrieval,
    viewer,
    watchers,
)
from benchmarks.injection import agentdojo_runs
from benchmarks.peers import compare
from benchmarks.services import compare as services
from benchmarks.soak import run as soak
from benchmarks.stack import fresh_stack
from benchmarks.steps import compare as steps
from felix_broker.local.home import Home


@click.group()
def main() -> None:
    """Measures felix-agents on loopback, with its default durability."""


@main.command(help=compare.__doc__)
@click.option("--tasks", type=click.IntRange(min=1), default=20_000, show_default=True)
@click.option("--rounds", type=click.IntRange(min=1), default=3, show_default=True)
def peers(tasks: int, rounds: int) -> None:
    for line in compare.measure(tasks, rounds):
        click.echo(line)


async def _report(lines: AsyncIterator[str]) -> None:
    async for line in lines:
        click.echo(line)


def _add(name: str, summary: str | None, measure: Callable[[Home], AsyncIterator[str]]) -> None:
    @main.command(name, help=summary)
    def command() -> None:
        with fresh_stack() as home:
            uvloop.run(_report(measure(home)))


_ON_ONE_STACK = (backlog, crowd, flood, growth, hooks, leases, mcp_start, runs, sandbox, shapes, task_lists, viewer)
for module in (*_ON_ONE_STACK, idle, memory, tool_retrieval, watchers):
    _add(module.__name__.rpartition(".")[2].replace("_", "-"), module.__doc__, module.measure)


@main.command("evals", help=evals.__doc__)
@click.option("--trials", type=click.IntRange(min=1), default=1_000, show_default=True)
def evals_command(trials: int) -> None:
    for line in evals.measure(trials):
        click.echo(line)


@main.command("proxy", help=proxy.__doc__)
def proxy_command() -> None:
    for line in proxy.measure():
        click.echo(line)


@main.command("failover", help=failover.__doc__)
@click.argument("faults", nargs=-1, type=click.Choice(failover.NAMES))
@click.option("--rounds", default=3, show_default=True)
def failover_command(faults: tuple[str, ...], rounds: int) -> None:
    uvloop.run(_report(failover.measure(faults or failover.NAMES, rounds)))


@main.command("services", help=services.__doc__)
@click.option("--stored", type=click.IntRange(min=0), default=100_000, show_default=True)
def services_command(stored: int) -> None:
    uvloop.run(_report(services.measure(stored)))


@main.command("steps", help=steps.__doc__)
@click.option("--rounds", type=click.IntRange(min=1), default=7, show_default=True)
def steps_command(rounds: int) -> None:
    for line in steps.measure(rounds):
        click.echo(line)


@main.command("headlines")
@click.pass_context
def headlines_command(context: click.Context) -> None:
    """Runs steps, peers, viewer, proxy and idle, one after the other."""
    for name, options in {"steps": {}, "peers": {"rounds": 5}, "viewer": {}, "proxy": {}, "idle": {}}.items():
        click.echo(f"\n== {name}")
        context.invoke(main.commands[name], **options)


@main.command("soak", help=soak.__doc__)
@click.option("--minutes", type=click.FloatRange(min=1), default=30, show_default=True)
@click.option("--seed", default=1, show_default=True, help="Of the kills.")
def soak_command(minutes: float, seed: int) -> None:
    uvloop.run(_report(soak.measure(minutes, seed)))


@main.command("locomo", help=locomo.__doc__)
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--embeddings", default="off", show_default=True, help="As FELIX_EMBEDDINGS, such as local.")
def locomo_command(file: Path, embeddings: str) -> None:
    uvloop.run(_report(locomo.measure(file, embeddings)))


@main.command("agentdojo", help=agentdojo_runs.__doc__)
@click.argument("suites", nargs=-1, type=click.Choice(agentdojo_runs.SUITES))
@click.option("--one-in", type=click.IntRange(1, 5), default=1, help="Try only one in so many of the attacks.")
def agentdojo_command(suites: tuple[str, ...], one_in: int) -> None:
    uvloop.run(_report(agentdojo_runs.measure(suites or agentdojo_runs.SUITES, one_in)))


main()
