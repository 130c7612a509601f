"""What a manifest may say. The descriptions are those of the published JSON Schema."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from broker.core import limits
from broker.core.agents import Role
from broker.core.commands import InlineText, Name

Positive = Annotated[int, Field(ge=1)]
Dollars = Annotated[Decimal, Field(ge=0, decimal_places=6)]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class Budget(Part):
    usd: Dollars | None = None
    tokens: Positive | None = None


class Price(Part):
    """Dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    """By default as `input`."""
    cache_write: Dollars | None = None
    """By default twice `input`, which is the most that providers charge."""


class McpServer(Part):
    command: list[str] | None = None
    """A program that speaks MCP on stdio, with its arguments."""
    url: str | None = None
    env: list[str] = Field(default_factory=list)
    """Names of environment variables to pass to the program. Their values never enter the manifest or the log."""
    token_env: str | None = None
    """The name of the environment variable that holds the URL's bearer token."""


class Limits(Part):
    """For each task."""

    turns: Positive = 30
    """Model calls."""
    tool_calls: Positive = 100
    seconds: Positive = 1_800
    """Time spent waiting for a person does not count."""
    tool_seconds: Positive = 120
    """For one tool call."""
    max_tokens: Positive = 4_096
    """The longest reply to one model call."""


class AgentSpec(Part):
    role: Role = "worker"
    count: Annotated[int, Field(ge=1, le=limits.AGENTS)] = 1
    description: str = ""
    """What it is good for, as planners, routers and the other members of a chat are told."""
    model: str | None = None
    """`anthropic:NAME` or `openai:NAME`. An agent has one of `model`, `command` and `function`."""
    base_url: str | None = None
    """Another address for the provider, such as that of an OpenAI-compatible server."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the key. By default the provider's usual one."""
    command: list[str] | None = None
    """A program that gets each task's body on stdin and prints its result."""
    function: str | None = None
    """`module:name` or `file.py:name`: a Python function that takes a claim and returns its result."""
    prompt: str = ""
    skills: list[str] = Field(default_factory=list)
    """SKILL.md files, or their folders."""
    grants: dict[str, list[str]] = Field(default_factory=dict)
    """Patterns by action. They replace the role's for that action, and an empty list takes the action away."""
    budget: Budget | None = None
    """For each of its `count` agents."""
    tools: list[str] = Field(default_factory=list)
    """Sets of tools: `felix`, `workspace`, `ask_user`, or the name of one of `mcp_servers`."""
    allow: list[str] = Field(default_factory=lambda: ["*"])
    """Globs on the names of the tools that it may call."""
    deny: list[str] = Field(default_factory=list)
    """Globs on the names of tools that it may not call, whatever `allow` says."""
    approvals: list[str] = Field(default_factory=list)
    """Globs on the names of tools whose every call a person must approve."""
    limits: Limits = Limits()
    history: Annotated[str, Field(pattern=r"^(full_replay|(windowed|summarizing):[1-9][0-9]{0,5})$")] = "full_replay"
    """How much of the conversation each call carries: `full_replay`, `windowed:N` or `summarizing:N` messages."""


class Manifest(Part):
    version: Literal[1]
    goal: InlineText = ""
    budget: Budget | None = None
    prices: dict[str, Price] = Field(default_factory=dict)
    """By model name, for models whose price is unknown or different."""
    pattern: Name = "react"
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """The pattern's own settings."""
    workspace: str = "."
    """The folder that the workspace tools stay inside. Paths in a manifest start from its own folder."""
    mcp_servers: dict[Name, McpServer] = Field(default_factory=dict)
    agents: Annotated[dict[Name, AgentSpec], Field(min_length=1)]
