"""What a manifest may say. The descriptions are those of the published JSON Schema."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, WrapValidator

from agents_run.manifest.network import parse_rule
from agents_run.manifest.parts import Part, Url, Variable
from agents_run.manifest.remote import McpServer, Peer
from felix_broker.core.agents import Role
from felix_broker.core.commands import MAX_SAFE_INTEGER, InlineText, Name, OneOrMany
from felix_broker.core.limits import (
    AGENTS,
    ITEMS_PER_RECALL,
    JUDGES,
    MIB,
    RECEIVERS,
    SCHEDULES_PER_SERVICE,
    STALLED_AFTER_S,
)
from felix_broker.core.money import parse_dollars
from felix_broker.core.names import EVENTS
from felix_broker.core.notifying import AsSeconds, Duration, Events
from felix_broker.core.policy import AfterUntrusted, Guardrail, Guardrails, Positive, named_judge
from felix_broker.core.services import Scopes
from felix_broker.cron import check_cron, check_zone


def _dollars(value: Any) -> Any:
    return Decimal(parse_dollars(value)) / 1_000_000 if isinstance(value, str) else value


def _size(value: Any) -> Any:
    if isinstance(value, str) and (size := re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?) ?([kmgt])i?b?", value.lower())):
        value = int(float(size[1]) * 1024 ** ("kmgt".index(size[2]) + 1))
    if not isinstance(value, int) or value < _LEAST_MEMORY_BYTES:
        raise ValueError("give a size with its unit, such as 512M or 4G, and at least 16M")
    return value


_LEAST_MEMORY_BYTES = 16 * MIB
_HISTORY = r"^(full_replay|(windowed|summarizing|semantic):[1-9][0-9]{0,5})$"
_CENTURY_S = 36_525 * 86_400

Dollars = Annotated[
    Decimal, Field(ge=0, decimal_places=6), BeforeValidator(_dollars, json_schema_input_type=float | str)
]
Host = Annotated[str, AfterValidator(lambda text: str(parse_rule(text)))]
Size = Annotated[int, Field(le=MAX_SAFE_INTEGER), BeforeValidator(_size, json_schema_input_type=int | str)]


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


class SandboxSpec(Part):
    network: list[Host] = Field(default_factory=list)
    """Hosts that it may reach: `example.org`, `*.example.org`, `127.0.0.1:8000`, or `*` for every public one."""
    read: list[str] = Field(default_factory=list)
    """Files and folders that it may read, besides the system, the toolchains on PATH and the workspace."""
    write: list[str] = Field(default_factory=list)
    """Folders that it may write, besides the workspace and its private home and temporary folder."""
    memory: Size | None = None
    """For all its processes together, such as `512M`. By default `4G`."""
    processes: Positive = 512
    """How many may run at once."""
    lease: bool = False
    """Whether a command leases all that it may write in the workspace, as a host and a model's shell always do."""
    unix_sockets: bool = False
    """Whether it may use Unix sockets, on Linux. It can then reach any that is in a folder that it sees."""


def _sandbox(value: Any, _: Callable[[Any], Any]) -> Any:
    """Left to pydantic, a mistake in the mapping would also be reported as not being a boolean."""
    if value is None or isinstance(value, bool | SandboxSpec):
        return value
    if not isinstance(value, dict):
        raise ValueError("it must be true, false, or a mapping such as {network: [example.org]}")
    return SandboxSpec.model_validate(value)


class Web(Part):
    """For the sets of tools `web` and `browser`."""

    search: Literal["searxng", "exa"] | None = None
    """The service behind `web_search`. Without one, that tool is not offered."""
    url: Url | None = None
    """The search service's address. SearXNG needs it."""
    key_env: Variable | None = None
    """The name of the environment variable that holds the service's key. For Exa by default `EXA_API_KEY`."""
    hosts: list[Host] = Field(default_factory=lambda: ["*"])
    """Those that pages may come from, besides an agent's `sandbox.network`. By default every public one."""


def _shell_line(value: Any) -> Any:
    return ["sh", "-c", value] if isinstance(value, str) else value


class Notify(Part):
    """A webhook or a command that is told when a person is needed."""

    events: Events = Field(default_factory=lambda: list(EVENTS))
    url_env: Variable | None = None
    """The name of the environment variable that holds the webhook's address."""
    secret_env: Variable | None = None
    """The name of the one that holds its signing secret, `whsec_` and base64."""
    command: Annotated[list[str], BeforeValidator(_shell_line, json_schema_input_type=list[str] | str)] | None = None
    """A program with its arguments, or a shell line. The broker runs it, with the event as JSON on stdin."""
    env: list[Variable] = Field(default_factory=list)
    """Names of environment variables that the command inherits."""
    stalled_after: Duration = STALLED_AFTER_S
    """How long nothing must have moved for `stalled`, such as `30m`."""


class ServiceSpec(Part):
    """For the manifest once it is deployed. Its `budget` is then for one turn."""

    daily_budget: BudgetOrDollars | None = None
    """For all its turns together, from midnight to midnight in UTC."""
    retention: Annotated[float, Field(ge=1, le=_CENTURY_S), AsSeconds] | None = None
    """How long after its last turn a thread is erased, such as `30d`. By default it is kept."""
    files: list[str] = Field(default_factory=list)
    """Further files, folders or globs that a version carries, such as data that its Python opens."""
    scopes: Scopes = Field(default_factory=list)
    """A caller must have all of these, from its sign-in or its key. An admin has every scope."""
    auto_rollback: bool = True
    """Whether an anomaly in this version, while it is the canary, sets its weight to 0."""
    cost_tolerance: Annotated[float, Field(ge=1)] = 1.5
    """How many times the usual cost its turns may have before that can be an anomaly."""


class ScheduleSpec(Part):
    """A turn that the broker begins by the clock, in a thread of its own."""

    name: Name
    cron: Annotated[str, AfterValidator(check_cron)]
    """Such as `"0 9 * * 1-5"` or `"@daily"`."""
    timezone: Annotated[str, AfterValidator(check_zone)] = "UTC"
    input: InlineText = ""
    """By default the manifest's `goal`."""
    overlap: Literal["skip", "queue", "replace", "allow"] = "skip"
    """What happens to a firing while the one before is still under way."""
    catch_up: bool = True
    """Whether the latest firing that was missed while the broker was down is made up for."""


class Memory(Part):
    """A space in which what is remembered outlasts the run. Every agent is granted it, unless its `grants` differ."""

    space: Name
    scope: Literal["shared", "caller"] = "shared"
    """With `caller`, each caller of the service has items of its own, and sees no others."""
    recall: Annotated[int, Field(ge=0, le=ITEMS_PER_RECALL)] = 0
    """How many of the items that best fit a task are put before it."""
    procedures: bool = False
    """Keeps the request and the tools of each task that a model finishes, for `recall_procedure` and for planners."""
    conversations: bool = False
    """Keeps what is said in a service's threads, to be recalled in the same caller's other threads."""


def _memory(value: Any) -> Any:
    return {"space": value} if isinstance(value, str) else value


class AgentSpec(Part):
    role: Role = "worker"
    count: Annotated[int, Field(ge=1, le=AGENTS)] = 1
    description: str = ""
    """What it is good for, as planners, routers and the other members of a chat are told."""
    model: str | None = None
    """`PROVIDER:NAME`, such as `google:gemini-3.8-flash`. Or give `host`, `command` or `function`."""
    base_url: Url | None = None
    """Another address for the provider, such as that of an OpenAI-compatible server."""
    api: Literal["responses", "chat"] | None = None
    """For `openai:`. By default `responses`, or `chat` if there is a `base_url` or `OPENAI_BASE_URL`."""
    api_key_env: Variable | None = None
    """The name of the environment variable that holds the key. By default the provider's usual one."""
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """Model settings by pydantic-ai's names, such as `temperature`, `thinking` and `openai_reasoning_effort`.
    For a host: `model`, and `args`, a list of further arguments."""
    host: Literal["claude-code", "codex"] | None = None
    """The real program, headless, in the sandbox, with Felix's tools."""
    command: list[str] | None = None
    """A program that gets each task's body on stdin and prints its result."""
    proxy: bool = False
    """Gives the command `ANTHROPIC_BASE_URL`, `OPENAI_BASE_URL` and keys that charge each call to its task.
    On by default for a host, in the sandbox, and in version 2."""
    sandbox: Annotated[SandboxSpec | bool | None, WrapValidator(_sandbox)] = None
    """Confines what the agent runs. On by default, except for a command in version 1."""
    env: list[Variable] = Field(default_factory=list)
    """Names of environment variables that its programs inherit. Their values never enter the manifest or the log."""
    function: str | None = None
    """`module:name` or `file.py:name`: a Python function that takes a claim and returns its result."""
    prompt: str = ""
    skills: list[str] = Field(default_factory=list)
    """SKILL.md files, their folders, or folders of those."""
    grants: dict[str, list[str]] = Field(default_factory=dict)
    """Patterns by action. They replace the role's for that action, and an empty list takes the action away."""
    budget: BudgetOrDollars | None = None
    """For each of its `count` agents."""
    tools: list[str] = Field(default_factory=list)
    """A built-in set such as `workspace` or `shell`, a plugin's, an MCP server, a peer, or `file.py:function`."""
    allow: list[str] = Field(default_factory=lambda: ["*"])
    """Globs on the names of the tools that it may call."""
    deny: list[str] = Field(default_factory=list)
    """Globs on the names of tools that it may not call, whatever `allow` says."""
    approvals: list[str] = Field(default_factory=list)
    """Globs on the names of tools whose every call a person must approve."""
    limits: Limits = Limits()
    history: Annotated[str, Field(pattern=_HISTORY)] = "full_replay"
    """How much of the conversation each call carries: `full_replay`, or N messages by `windowed:N`, `summarizing:N` or
    `semantic:N`."""
    tool_retrieval: Annotated[int, Field(ge=1, le=1_000)] | None = None
    """How many of its tools each call carries. The model finds the others with `search_tools`."""


class Judge(Part):
    """A model that scores answers. Its fields are as an agent's."""

    model: str
    base_url: Url | None = None
    api: Literal["responses", "chat"] | None = None
    api_key_env: Variable | None = None
    settings: dict[str, JsonValue] = Field(default_factory=dict)


def judge_of(guardrail: Guardrail) -> AgentSpec:
    assert guardrail.judge is not None
    return AgentSpec.model_validate(guardrail.judge.model_dump(exclude_defaults=True))


def _percent(value: Any) -> Any:
    return value.strip().removesuffix("%") if isinstance(value, str) else value


class Continuous(Part):
    """While this version is the canary, real turns are replayed through it and judged beside the stable answers."""

    sample: Annotated[float, Field(gt=0, le=100), BeforeValidator(_percent, json_schema_input_type=float | str)] = 10
    """The percentage of the stable version's turns."""
    daily_budget: BudgetOrDollars
    """For the replays and their judges. It is apart from the service's."""
    criteria: str = "The answer is correct, complete and helpful."


class Evals(Part):
    """For `agents-run eval` and `compare`."""

    judges: Annotated[
        list[Annotated[Judge, BeforeValidator(named_judge, json_schema_input_type=Judge | str)]],
        Field(max_length=JUDGES),
        OneOrMany,
    ] = Field(default_factory=list)
    """By default the model of the first agent that has one."""
    panel: Literal["median", "mean", "minimum"] = "median"
    """How several judges' scores become one."""
    pass_score: Annotated[float, Field(ge=0, le=1)] = 0.7
    budget: BudgetOrDollars | None = None
    """For all the cases and judges together. By default the manifest's `budget`."""
    continuous: Continuous | None = None


class Manifest(Part):
    version: Literal[1, 2]
    """In version 2 a command is sandboxed, pays through the proxy, and inherits only the variables in `env`."""
    name: Name | None = None
    """The service's, once it is deployed. By default the file's stem."""
    goal: InlineText = ""
    budget: BudgetOrDollars | None = None
    prices: dict[str, Price] = Field(default_factory=dict)
    """By model name, for models whose price is unknown or different."""
    pattern: Name = "react"
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """The pattern's own settings."""
    plugins: list[str] = Field(default_factory=list)
    """Python files or modules that add patterns, sets of tools or guards."""
    workspace: str = "."
    """The folder in which agents work. Paths in a manifest start from its own folder."""
    mcp_servers: dict[Name, McpServer] = Field(default_factory=dict)
    peers: dict[Name, Peer] = Field(default_factory=dict)
    """Other agents, each as the set of tools of its name."""
    web: Web = Web()
    memory: Annotated[Memory | None, BeforeValidator(_memory, json_schema_input_type=Memory | str | None)] = None
    guardrails: Guardrails = Field(default_factory=list)
    """Checks on what goes into tasks, on tool calls, and on what comes out."""
    after_untrusted: AfterUntrusted = AfterUntrusted()
    notify: Annotated[list[Notify], Field(max_length=RECEIVERS)] = Field(default_factory=list)
    service: ServiceSpec = ServiceSpec()
    evals: Evals = Evals()
    schedules: Annotated[list[ScheduleSpec], Field(max_length=SCHEDULES_PER_SERVICE)] = Field(default_factory=list)
    agents: Annotated[dict[Name, AgentSpec], Field(min_length=1)]

    def members(self, agent: str) -> list[str]:
        """The names under which one entry of `agents` joins the run."""
        count = self.agents[agent].count
        return [agent] if count == 1 else [f"{agent}-{number}" for number in range(1, count + 1)]

    def sandbox_of(self, spec: AgentSpec) -> SandboxSpec | None:
        """What confines the programs that this agent runs, if anything does."""
        if spec.sandbox is False or (spec.sandbox is None and spec.command is not None and self.version == 1):
            return None
        return spec.sandbox if isinstance(spec.sandbox, SandboxSpec) else SandboxSpec()

    @property
    def judges(self) -> list[AgentSpec]:
        own = [spec for spec in self.agents.values() if spec.model][:1]
        named = [each.model_dump(exclude_unset=True) for each in self.evals.judges]
        fields = named or [spec.model_dump(include=set(Judge.model_fields), exclude_unset=True) for spec in own]
        return list(map(AgentSpec.model_validate, fields))

    def has_money_budget(self, spec: AgentSpec) -> bool:
        return any(budget and budget.usd is not None for budget in (self.budget, spec.budget))

    def is_proxied(self, spec: AgentSpec) -> bool:
        if "proxy" in spec.model_fields_set or not (spec.command or spec.host):
            return spec.proxy
        return bool(self.version == 2 or spec.host or self.sandbox_of(spec))
