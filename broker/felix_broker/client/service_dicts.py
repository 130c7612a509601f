"""The plain dicts that the methods on services return. A later broker may add keys."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from felix_broker.core.evidence import Anomaly

TurnStatus = Literal["waiting", "running", "approval", "done", "question", "failed", "cancelled"]


class Utterance(TypedDict):
    role: Literal["user", "assistant"]
    text: str


class Traffic(TypedDict):
    """Of the turns that have ended today, in UTC."""

    turns: int
    done: int
    question: int
    failed: int
    cancelled: int
    duration_ms: int
    """Of them all together, as are the amounts."""
    microusd: int
    tokens: int


class ServiceRunner(TypedDict):
    name: str
    versions: list[int]
    starting: list[int]
    turns: int
    """How many it has in hand, of any service."""
    problems: list[str]


class ServiceVersion(TypedDict):
    version: int
    created_ms: int
    manifest: str
    files: str
    """Their digest."""
    today: Traffic


class ServiceCard(TypedDict):
    """All that a key is told of a service."""

    service: str
    goal: str
    paused: bool
    created_ms: int


class ServiceSummary(ServiceCard):
    scopes: list[str]
    """That a caller must have."""
    stable: int
    canary: int | None
    weight: int | float
    """The percentage of threads that get the canary."""
    budget_microusd: int | None
    daily_microusd: int | None
    daily_tokens: int | None
    retention_ms: int | None
    open_turns: int
    today: Traffic
    runners: list[ServiceRunner]


class ServiceDetails(ServiceSummary):
    versions: list[ServiceVersion]
    """The last hundred, and the stable one."""
    anomalies: list[Anomaly]
    """The last ten, newest first."""


class ServiceDeletion(TypedDict):
    service: str
    deleted: bool


class ThreadSummary(TypedDict):
    run: str
    service: str
    thread: str | None
    """The id that its caller gave it."""
    caller: str
    """A key's name, `admin` or `schedule`."""
    title: str
    turns: int
    status: TurnStatus
    version: int
    variant: str
    created_ms: int
    time_ms: int
    spent_microusd: int
    spent_tokens: int


class TurnUsage(TypedDict):
    """Of every model call of every agent."""

    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    microusd: int


class TurnError(TypedDict):
    code: str
    message: str


class TurnState(TypedDict):
    run: str
    turn: int
    status: TurnStatus
    version: int
    variant: str
    created_ms: int
    usage: TurnUsage
    output: str | None
    """The answer, or the question in which it ended."""
    error: TurnError | None
    approvals: list[int]
    """Those for which it waits."""
    input: NotRequired[str]


class ThreadDetails(ThreadSummary):
    history: list[TurnState]


class ScheduleState(TypedDict):
    service: str
    name: str
    cron: str
    timezone: str
    input: str
    overlap: str
    catch_up: bool
    next: list[str]
    paused: bool
    why: str | None
    last_run: str | None
    last_status: TurnStatus | None
    failures: int
    """In a row."""
    skipped: int


class KeySummary(TypedDict):
    name: str
    caller: str
    """What its threads and its items of memory name it."""
    services: list[str] | None
    """None for all of them."""
    scopes: list[str]
    daily_microusd: int | None
    rate: int | None
    """Turns a minute."""
    created_ms: int
    expires_ms: int | None
    revoked: bool
    spent_microusd: int
    """Today."""


class NewKey(KeySummary):
    key: str
