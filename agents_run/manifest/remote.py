"""The other programs that a manifest can call: MCP servers and A2A agents."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from agents_run.manifest.parts import Part, Url, Variable
from felix_broker.core.services import Scope


def _split(scopes: object) -> object:
    return scopes.split() if isinstance(scopes, str) else scopes


class OAuth(Part):
    """OAuth's client credentials, with which the runner gets its own tokens."""

    token_url: Url | None = None
    issuer: Url | None = None
    """In place of `token_url`, which is then read from the issuer's metadata."""
    client_id: Annotated[str, Field(min_length=1)]
    client_secret_env: Variable
    """The name of the environment variable that holds the client's secret."""
    scopes: Annotated[list[Scope], BeforeValidator(_split)] = Field(default_factory=list)
    audience: str | None = None
    resource: str | None = None
    """What the token is for, as RFC 8707 has it. Some providers want `audience` instead."""
    auth_method: Literal["client_secret_basic", "client_secret_post"] = "client_secret_basic"
    """Whether the secret goes to the provider in a header or in the form."""

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if bool(self.token_url) == bool(self.issuer):
            raise ValueError("give exactly one of `token_url` and `issuer`")
        return self


class Remote(Part):
    token_env: Variable | None = None
    """The name of the environment variable that holds the URL's bearer token."""
    oauth: OAuth | None = None
    """In place of `token_env`."""

    @property
    def secret_variables(self) -> list[str]:
        return [self.oauth.client_secret_env] if self.oauth else [*filter(None, [self.token_env])]

    @model_validator(mode="after")
    def _has_one_credential(self) -> Self:
        if self.oauth and self.token_env:
            raise ValueError("give only one of `token_env` and `oauth`")
        return self


class McpServer(Remote):
    command: list[str] | None = None
    """A program that speaks MCP on stdio, with its arguments."""
    url: Url | None = None
    env: list[Variable] = Field(default_factory=list)
    """Names of environment variables to pass to the program. Their values never enter the manifest or the log."""

    @model_validator(mode="after")
    def _has_a_use_for_oauth(self) -> Self:
        if self.oauth and not self.url:
            raise ValueError("`oauth` is for a server with a `url`. Pass a program its secrets with `env`")
        return self


class Peer(Remote):
    """Another agent that speaks A2A."""

    url: Url
    """The agent's own address, or its card's."""
    description: str | None = None
    """What the model is told that it is for. By default, what its card says."""
