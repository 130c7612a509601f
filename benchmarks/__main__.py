import statistics

import click
import uvloop

from benchmarks.stack import fresh_stack
from benchmarks.throughput import tasks_per_s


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


main()
