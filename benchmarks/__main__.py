import statistics
from collections.abc import AsyncIterator, Callable

import click
import uvloop

from benchmarks import flood, hooks, leases, mcp_start, proxy, viewer
from benchmarks.stack import fresh_stack
from benchmarks.throughput import tasks_per_s
from broker.local.home import Home


@click.group()
def main() -> None:
    """Measures felix-agents on loopback, with its default durability."""


@main.command()
@click.option("--tasks", default=20_000, show_default=True)
@click.option("--rounds", default=3, show_default=True)
def throughput(tasks: int, rounds: int) -> None:
    """No-op tasks a second."""
    with fresh_stack() as home:
        rates = [uvloop.run(tasks_per_s(home, f"round-{n}", tasks)) for n in range(rounds)]
    click.echo(f"{statistics.median(rates):,.0f} tasks/s (median of {', '.join(f'{rate:,.0f}' for rate in rates)})")


def _add(name: str, summary: str | None, measure: Callable[[Home], AsyncIterator[str]]) -> None:
    async def report(home: Home) -> None:
        async for line in measure(home):
            click.echo(line)

    @main.command(name, help=summary)
    def command() -> None:
        with fresh_stack() as home:
            uvloop.run(report(home))


for module in (flood, hooks, leases, mcp_start, viewer):
    _add(module.__name__.rpartition(".")[2].replace("_", "-"), module.__doc__, module.measure)


@main.command("proxy", help=proxy.__doc__)
def proxy_command() -> None:
    for line in proxy.measure():
        click.echo(line)


main()
