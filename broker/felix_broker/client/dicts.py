"""The plain dicts that the client's methods take and return. A later broker may add keys to its answers."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from felix_broker.client.memory_dicts import AttachedSpace
from felix_broker.core.records import ArgumentsText, PromptText, ReasonText, ResponseText, ResultText
from felix_broker.core.records import LogRecord as LogRecord

Keys = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
TaskStatus = Literal["blocked", "ready", "claimed", "done", "dead", "cancelled"]


class _TaskOptions(TypedDict, total=False):
    body: str | None
    id: str | None
    queue: str | None
    priority: Literal["high", "normal", "low"] | None
    after: str | Sequence[str] | None
    leases: Keys | None
    budget_microusd: int | None
    budget_tokens: int | None
    max_attempts: int | None
    timeout_s: float | None
    meta: Mapping[str, Any] | None
    assignee: str | None


class TaskSpec(_TaskOptions):
    """A task to post. A key that is None is left out."""

    title: str


class _CallFacts(TypedDict, total=False):
    task: str | None
    fence: int | None
    duration_ms: int | None
    code: str | None
    """Why it failed, if it did."""
    meta: Mapping[str, Any] | None


class ModelCallFacts(_CallFacts, total=False):
    microusd: int | None
    """Without it the reservation is charged in full, as an estimate."""
    estimate: bool | None
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    follows: int | None


class Reading(TypedDict, total=False):
    """What a call could have read of other tasks' work. If they have read untrusted text, so has its task."""

    run: bool
    queues: list[str]
    task: str


class ToolCallFacts(_CallFacts, total=False):
    call: str | None
    reading: Reading | None


class TaskOutcome(TypedDict):
    task: str
    status: TaskStatus
    retry_ms: NotRequired[int]
    """When a task that failed becomes ready again."""


class TaskUpdate(TaskOutcome):
    after: list[str]
    """The first 100."""


class TaskRedo(TaskOutcome):
    """Its `task` is the new one."""

    redo_of: str
    waiting: list[str]
    """The first 100 of the dependants that now wait for the new task."""
    started: list[str]
    """The first 100 of those that are claimed, and go on with the old result."""


class TasksCompleted(TypedDict):
    done: int


class Deadline(TypedDict):
    task: str
    deadline_ms: int


class Attempt(ReasonText):
    """A claim that ended without a result. It always has a `reason`, which may be shortened."""

    fence: int
    agent: str
    cause: str


class FileConflict(TypedDict):
    path: str
    holder: str
    held: str
    """The holder's key that covers the file."""
    reason: NotRequired[str]
    task: NotRequired[str]


class _Amounts(TypedDict):
    limit_microusd: int | None
    spent_microusd: int
    reserved_microusd: int
    limit_tokens: int | None
    spent_tokens: int
    reserved_tokens: int


class BudgetStatus(_Amounts):
    scope: str
    """`run`, `agent/NAME`, `task/ID` or `invite/ID`."""


class Settlement(TypedDict):
    id: int
    microusd: int
    tokens: int


class Acknowledged(TypedDict):
    """An answer with nothing in it."""


class LoggedCall(TypedDict):
    id: int
    step: bool
    """It was made under the task's latest claim, so `task_steps` lists it."""


class _Step(TypedDict):
    id: int
    code: NotRequired[str]
    meta: NotRequired[dict[str, Any]]


class ModelStep(_Step, PromptText, ResponseText):
    kind: Literal["model_call"]
    model: str


class ToolStep(_Step, ArgumentsText, ResultText):
    kind: Literal["tool_call"]
    tool: str
    call: NotRequired[str]


class ApprovalAnswer(TypedDict):
    id: int
    answer: str
    decided_by: str


class HeldClaim(TypedDict):
    task: str
    title: str
    attempt: int
    fence: int
    deadline_ms: int


class HeldLease(TypedDict):
    fence: int
    agent: str
    keys: list[str]
    shared: bool
    reason: NotRequired[str]
    task: NotRequired[str]


class OpenQuestion(TypedDict):
    id: int
    preview: str
    to: NotRequired[str]
    """On one that this agent asked."""
    sender: NotRequired[str]
    """On one that it was asked."""


class BudgetLeft(TypedDict):
    spent_microusd: int
    left_microusd: int | None
    """The most that the agent could still reserve, or None where nothing limits it."""
    spent_tokens: int
    left_tokens: int | None


class Teammate(TypedDict):
    name: str
    role: str
    state: Literal["new", "idle", "busy", "left", "lost"]


class AgentStatus(TypedDict):
    """Each list holds the first 20."""

    name: str
    role: str
    run: str
    goal: str
    ended: bool
    grants: dict[str, list[str]]
    claims: list[HeldClaim]
    claim_count: int
    leases: list[HeldLease]
    lease_count: int
    unread: int
    asked: NotRequired[list[OpenQuestion]]
    to_answer: NotRequired[list[OpenQuestion]]
    budget: BudgetLeft
    teammates: list[Teammate]
    teammate_count: int
    tasks: NotRequired[dict[TaskStatus, int]]
    """With `task.read`."""
    spaces: NotRequired[list[str]]
    """Those of the run's on which it has a grant."""


class AgentSummary(Teammate):
    revoked: bool
    tasks: list[str]
    """The first three that it holds."""
    claims: int
    leases: int
    unread: int


class AgentTokens(TypedDict):
    name: str
    role: str
    token: str
    runtime_token: str


class Revocation(TypedDict):
    name: str
    revoked: bool


class _InviteTerms(TypedDict):
    invite: str
    role: str
    prefix: str
    max_agents: int


class NewInvite(_InviteTerms):
    token: str


class InviteSummary(_InviteTerms):
    agents: list[str]
    revoked: bool


class Grant(TypedDict):
    agent: str
    action: str
    patterns: list[str]


class RunEnding(TypedDict):
    run: str
    ended: bool


class Waiting(TypedDict):
    """How much of each waits for a person."""

    approvals: int
    questions: int
    stuck: int
    budgets: int


class RunSummary(_Amounts, RunEnding):
    goal: str
    offset: int
    created_ms: int
    time_ms: int
    ttl_ms: int
    rate_per_s: int
    tasks: dict[TaskStatus, int]
    leases: int
    board_entries: int
    messages: int
    waiting: Waiting
    moved_ms: int
    """When the work last got any further."""
    active_ms: int
    """When an agent or a person last put anything on the log."""
    alerted: int
    """The offset of the last record of which a receiver may be told, or 0."""
    alerted_ms: int
    spaces: NotRequired[list[AttachedSpace]]
    fork_of: NotRequired[str]
    forked_at: NotRequired[int]
    """The last offset that it shares with that run."""
    is_case: NotRequired[bool]
    """Of an eval."""
    people: NotRequired[list[str]]
    """In `run_show`: the users who have acted in it."""


class RunListing(RunSummary):
    run_id: str
    attention: NotRequired[list[Literal["approval", "question", "budget", "dead", "stalled"]]]
    """In `run_list`: why it needs a person, if it does."""


class Receiver(TypedDict):
    """A webhook or a command that is told of events."""

    id: str
    run: str | None
    """None for every run of the tenant."""
    to: str
    """The webhook's host, or the command."""
    events: list[str]
    stalled_after_ms: int
    from_manifest: bool
    owed: int
    """Events that are being delivered, up to ten for each run."""
    error: str | None
    """Why the last try failed."""


class ReceiverTest(TypedDict):
    id: str
    delivered: bool
    error: str | None


class ReceiverRemoval(TypedDict):
    id: str
    removed: bool


class NewRun(TypedDict):
    run: str
    run_id: str


class RunDeletion(TypedDict):
    run: str
    deleted: bool


class Verification(TypedDict):
    run: str
    ok: bool
    offset: int
    problems: list[str]


class ViewsCredential(NewRun):
    id: str
    """By which it is revoked."""
    url: str
    token: str
    creds: str
    """The token as the text of a NATS credentials file."""
    inbox_prefix: str
    api_prefix: str
    buckets: dict[str, str]
    """By view."""
    messages_stream: str
    messages_subject: str
