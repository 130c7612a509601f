"""The `felix-mcp` command."""

import os
import signal

import click

from broker.core.errors import Refused


@click.command("felix-mcp", context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--token-file", metavar="F", help="The agent's token. By default FELIX_TOKEN or FELIX_TOKEN_FILE.")
@click.version_option(package_name="felix-agents")
def main(token_file: str | None) -> None:
    """Serve a run's tools to an MCP host over stdio, as one agent."""
    # Nothing is held while the imports run, so Ctrl-C may simply end the process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from felix_mcp.local_stack import adopt_home
    from felix_mcp.own_seat import OwnSeat, agent_token

    try:
        token = agent_token(token_file)
    except Refused as refusal:
        raise click.ClickException(refusal.message) from None

    # fastmcp reads its settings on import, and would take them from the .env of whichever project the host is in.
    os.environ["FASTMCP_ENV_FILE"] = os.devnull
    os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
    from felix_mcp.stdio import serve

    serve(OwnSeat(token, local=adopt_home(token_file)))
