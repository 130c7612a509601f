"""What a manifest may say. The descriptions are those of the published JSON Schema."""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

from felix_broker.core.agents import Role
from felix_broker.core.commands import MAX_SAFE_INTEGER, InlineText, Name
from felix_broker.core.limits import AGENTS
from felix_broker.core.money import parse_dollars


def _dollars(value: Any) -> Any:
    return Decimal(parse_dollars(value)) / 1_000_000 if isinstance(value, str) else value


def _check_variable(name: str) -> str:
    # The message leaves the value out, since it may well be the key itself.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("give the name of an environment variable, such as MY_KEY, and never its value")
    return name


def _check_url(url: str) -> str:
    if not re.match(r"https?://[^/@\s]+(/|$)", url, re.IGNORECASE):
        raise ValueError("give an http:// or https:// address with no user or password, since it goes on the log")
    return url


Positive = Annotated[int, Field(ge=1, le=MAX_SAFE_INTEGER)]
Dollars = Annotated[
    Decimal, Field(ge=0, decimal_places=6), BeforeValidator(_dollars, json_schema_input_type=float | str)
]
Variable = Annotated[str, AfterValidator(_check_variable)]
Url = Annotated[str, AfterValidator(_check_url)]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class Budget(Part):
    usd: Dollars | None = None
    tokens: Positive | None = None

    @property
    def microusd(self) -> int | None:
        return None if self.usd is None else int(self.usd * 1_000_000)


def _budget(value: Any) -> Any:
    return {"usd": value} if isinstance(value, str | int | float | Decimal) else value


BudgetOrDollars = Annotated[Budget, BeforeValidator(_budget, json_schema_input_type=Budget | float | str)]


class Price(Part):
    """Dollars for a million tokens."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    """By default as `input`."""
    cache_write: Dollars | None = None
    """By default twice `input`, which is also the least that a write for an hour or more is charged."""


class McpServer(Part):
    command: list[str] | None = None
    """A program that speaks MCP on stdio, with its arguments."""
    url: Url | None = None
    env: list[Variable] = Field(default_factory=list)
    """Names of environment variables to pass to the program. Their values never enter the manifest or the log."""
    token_env: Variable | None = None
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
    count: Annotated[int, Field(ge=1, le=AGENTS)] = 1
    description: str = ""
    """What it is good for, as planners, routers and the other members of a chat are told."""
    model: str | None = None
    """`PROVIDER:NAME`, such as `google:gemini-3.8-flash`. An agent has one of `model`, `command` and `function`."""
    base_url: Url | None = None
    """Another address for the provider, such as that of an OpenAI-compatible server."""
    api: Literal["responses", "chat"] | None = None
    """For `openai:`. By default `responses`, or `chat` if there is a `base_url` or `OPENAI_BASE_URL`."""
    api_key_env: Variable | None = None
    """The name of the environment variable that holds the key. By default the provider's usual one."""
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """Model settings by pydantic-ai's names, such as `temperature`, `thinking` and `openai_reasoning_effort`."""
    command: list[str] | None = None
    """A program that gets each task's body on stdin and prints its result."""
    proxy: bool = False
    """Gives the command `ANTHROPIC_BASE_URL`, `OPENAI_BASE_URL` and keys that charge each call to its task."""
    function: str | None = None
    """`module:name` or `file.py:name`: a Python function that takes a claim and returns its result."""
    prompt: str = ""
    skills: list[str] = Field(default_factory=list)
    """SKILL.md files, or their folders."""
    grants: dict[str, list[str]] = Field(default_factory=dict)
    """Patterns by action. They replace the role's for that action, and an empty list takes the action away."""
    budget: BudgetOrDollars | None = None
    """For each of its `count` agents."""
    tools: list[str] = Field(default_factory=list)
    """`felix`, `workspace`, `ask_user`, a name in `mcp_servers`, a plugin's set, or a function as `file.py:name`."""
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
    budget: BudgetOrDollars | None = None
    prices: dict[str, Price] = Field(default_factory=dict)
    """By model name, for models whose price is unknown or different."""
    pattern: Name = "react"
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """The pattern's own settings."""
    plugins: list[str] = Field(default_factory=list)
    """Python files or modules that add patterns or sets of tools."""
    workspace: str = "."
    """The folder that the workspace tools stay inside. Paths in a manifest start from its own folder."""
    mcp_servers: dict[Name, McpServer] = Field(default_factory=dict)
    agents: Annotated[dict[Name, AgentSpec], Field(min_length=1)]

    def members(self, agent: str) -> list[str]:
        """The names under which one entry of `agents` joins the run."""
        count = self.agents[agent].count
        return [agent] if count == 1 else [f"{agent}-{number}" for number in range(1, count + 1)]
