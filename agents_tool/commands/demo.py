"""`agents-tool demo`."""

from pathlib import Path

import click

from agents_tool.options import duration, no_open_option
from agents_tool.output import json_option, print_json

_PACE_S = 1.3
_SLOWEST_PACE_S = 10


@click.command(short_help="Watch a swarm review a folder of code.")
@click.argument("path", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--headless", is_flag=True, help="Run at full speed, without the viewer.")
@click.option("--pace", "pace_s", type=duration, help="How long each step lingers.  [default: 1.3s; 0 if headless]")
@no_open_option
@click.option(
    "--report",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to write the Markdown report, outside PATH. Default: the home's reports folder.",
)
@click.option("--tenant", default="default", metavar="NAME", help="The tenant that gets the run.")
@json_option
def demo(
    path: Path | None,
    headless: bool,
    pace_s: float | None,
    no_open: bool,
    report: Path | None,
    tenant: str,
    as_json: bool,
) -> None:
    """Have worker processes review the code in PATH (by default this package's own source).

    They share a board, a lease and a simulated budget. One is killed with a task in hand, one obeys a planted
    instruction, and one task always fails. It needs no model and no key, and changes nothing in PATH.
    """
    from agents_tool.demo.director import run_demo
    from agents_tool.demo.terminal import Terminal
    from agents_tool.viewing import open_in_browser
    from felix_broker.local.home import Home

    if pace_s is None:
        pace_s = 0 if headless else _PACE_S
    if pace_s > _SLOWEST_PACE_S:
        raise click.BadParameter(f"a step lingers for at most {_SLOWEST_PACE_S}s.", param_hint="--pace")
    home, terminal = Home.default(), Terminal(stderr=as_json)

    def show(url: str) -> None:
        terminal.point_to_viewer(url, opened=not (no_open or as_json) and open_in_browser(home, url))

    outcome = run_demo(home, tenant, path, report, terminal, pace_s, None if headless else show)
    terminal.invite(outcome["run"], tenant)
    if as_json:
        print_json(outcome)
