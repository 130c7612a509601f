"""`felix-mcp hook`. It runs around every tool call, so nothing here may load the client, pydantic or fastmcp."""

import json
import sys

import click

_token_file_option = click.option("--token-file", metavar="F", required=True, help="The one that felix-mcp is given.")


@click.group("hook")
def hook() -> None:
    """What Claude Code and git run. `agents-tool join` sets them up."""


@hook.command("claude-code")
@_token_file_option
def claude_code(token_file: str) -> None:
    """Answer the hook event on stdin."""
    from felix_mcp.hooks.claude_code import respond

    if answer := respond(sys.stdin.buffer.read(), token_file):
        click.echo(json.dumps(answer))


@hook.command("pre-commit")
@_token_file_option
def pre_commit(token_file: str) -> None:
    """Exit with 1 if another agent has leased a staged file."""
    from felix_mcp.hooks.pre_commit import guard

    allowed, lines = guard(token_file)
    for line in lines:
        click.echo(line, err=True)
    sys.exit(0 if allowed else 1)
