"""The `felix-mcp` command."""

import atexit
import gc
import os
import signal

import click

from felix_broker.core.errors import Refused
from felix_mcp.hooks.cli import hook
from felix_mcp.offline import keep_fastmcp_offline


@click.group(
    "felix-mcp", commands=[hook], invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.option("--token-file", metavar="F", help="The agent's token. By default FELIX_TOKEN or FELIX_TOKEN_FILE.")
@click.version_option(package_name="felix-agents")
def main(token_file: str | None) -> None:
    """Serve a run's tools to an MCP host over stdio, as one agent."""
    atexit.register(gc.freeze)  # so that the exit does not walk through all that was imported
    if click.get_current_context().invoked_subcommand:
        return
    # Nothing is held while the imports run, so Ctrl-C may simply end the process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from felix_mcp.local_stack import adopt_home
    from felix_mcp.stdio_caller import StdioCaller, agent_token

    try:
        token = agent_token(token_file)
    except Refused as refusal:
        raise click.ClickException(refusal.message) from None

    keep_fastmcp_offline()
    from felix_mcp.stdio import serve

    serve(StdioCaller(token, local=adopt_home(token_file)), token_file or os.environ.get("FELIX_TOKEN_FILE"))
