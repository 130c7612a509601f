"""The other programs that a manifest can call: MCP servers and A2A agents."""

from pydantic import Field

from agents_run.manifest.parts import Part, Url, Variable


class McpServer(Part):
    command: list[str] | None = None
    """A program that speaks MCP on stdio, with its arguments."""
    url: Url | None = None
    env: list[Variable] = Field(default_factory=list)
    """Names of environment variables to pass to the program. Their values never enter the manifest or the log."""
    token_env: Variable | None = None
    """The name of the environment variable that holds the URL's bearer token."""


class Peer(Part):
    """Another agent that speaks A2A."""

    url: Url
    token_env: Variable | None = None
    """The name of the environment variable that holds its bearer token."""
