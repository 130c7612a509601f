"""`agents-tool demo`."""

from pathlib import Path

import click

from agents_tool.output import json_option, print_json


@click.command(short_help="Watch a swarm review a folder of code.")
@click.argument("path", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--headless", is_flag=True, help="Only do the run, and exit when it ends.")
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write the Markdown report, outside PATH. Default: the home's reports folder.",
)
@click.option("--tenant", default="default", metavar="NAME", help="The tenant that gets the run.")
@json_option
def demo(path: Path | None, headless: bool, report: Path | None, tenant: str, as_json: bool) -> None:
    """Have worker processes review the code in PATH (by default this package's own source).

    They share a board, a lease and a simulated budget. One is killed with a task in hand, one obeys a planted
    instruction, and one task always fails. It needs no model and no key, and changes nothing in PATH.
    """
    from agents_tool.demo.director import run_demo
    from agents_tool.demo.terminal import Terminal
    from broker.local.home import Home

    terminal = Terminal(stderr=as_json)
    outcome = run_demo(Home.default(), tenant, path, report, terminal)
    terminal.invite(outcome["run"], tenant)
    if as_json:
        print_json(outcome)
