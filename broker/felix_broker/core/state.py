"""What is known about a run. Folds change it and rules read it; replaying the log gives the same state again."""

from collections import Counter, OrderedDict
from collections.abc import Container, Hashable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from felix_broker.core import wording
from felix_broker.core.holds import Hold, HoldIndex
from felix_broker.core.money import UNITS
from felix_broker.core.records import Outcome

EVERYTHING = "everything"
"""The topic that makes every waiting call look again."""
USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "microusd")
"""What a turn adds up of its model calls."""


class Attempt(NamedTuple):
    """A claim that ended without a result."""

    fence: int
    agent: str
    cause: str
    reason: str
    """Shortened. The whole is in the record at `ended`."""
    note: str | None
    ended: int

    @property
    def failed(self) -> bool:
        return self.cause in ("failed", "timeout")


@dataclass(slots=True)
class Task:
    """Bodies and results stay in the log; `posted` and `changed` say where."""

    id: str
    title: str
    queue: str
    priority: str
    after: tuple[str, ...]
    max_attempts: int
    timeout_ms: int
    digest: str | None
    posted: int
    changed: int
    """The offset of the last change of status. It identifies a ready task's offer, and locates a done one's result."""
    status: str = "blocked"
    unmet: int = 0
    """Dependencies that are not done."""
    hopeless: int = 0
    """Dependencies that are dead, cancelled or stuck."""
    stuck_on: str | None = None
    due_ms: int = 0
    """When the claim times out, or the back-off ends."""
    used: int = 0
    holder: str | None = None
    fence: int = 0
    """The latest claim, for as long as it may still finish."""
    attempts: tuple[Attempt, ...] = ()
    duplicates: tuple[int, ...] = ()
    leases: tuple[str, ...] = ()
    lease: int = 0
    """The fence of the lease that came with the latest claim."""
    note: str | None = None
    """The last one under the latest claim."""
    unfunded: dict[str, int] | None = None
    """What its own budget refused. It is blocked until that is set again."""
    assignee: str | None = None
    rewritten: int = 0
    """The offset of the update that holds its body, if the post no longer does."""
    updated_by: str | None = None

    @property
    def movable(self) -> bool:
        """Whether it can still change without an operator."""
        return self.status in ("ready", "claimed") or (self.status == "blocked" and self.stuck_on is None)

    @property
    def failed(self) -> bool:
        return self.status in ("dead", "cancelled") or self.stuck_on is not None


@dataclass(slots=True)
class Lease:
    fence: int
    agent: str
    keys: tuple[str, ...]
    shared: bool
    reason: str | None
    task: str | None
    changed: int


class Entry(NamedTuple):
    """A board entry. Its value is in the record at offset `version`."""

    version: int
    author: str


class Question(NamedTuple):
    to: str
    recipients: tuple[str, ...]
    preview: str


@dataclass(slots=True)
class Budget:
    """The budget of a run, an agent or a task. Each amount is by unit, and a unit with no limit is absent."""

    limit: dict[str, int] = field(default_factory=dict)
    spent: dict[str, int] = field(default_factory=lambda: dict.fromkeys(UNITS, 0))
    reserved: dict[str, int] = field(default_factory=lambda: dict.fromkeys(UNITS, 0))
    changed: int = 0


class Reservation(NamedTuple):
    id: int
    agent: str
    task: str | None
    amounts: dict[str, int]
    deadline_ms: int
    hold_ms: int = 0
    """If it is not named in a `spend_hold` for this long, its holder is taken to be gone."""


@dataclass(slots=True)
class Agent:
    name: str
    role: str
    grants: dict[str, list[str]]
    changed: int
    revoked: bool = False
    invite: str | None = None
    presence: str = "new"
    """`new`, `present`, `left` or `lost`."""
    session: str | None = None
    """The open session, or the lost one that may still come back."""
    claims: dict[str, Task] = field(default_factory=dict)
    leases: dict[int, Lease] = field(default_factory=dict)
    lease_keys: int = 0
    reservations: dict[int, Reservation] = field(default_factory=dict)
    inbox: list[int] = field(default_factory=list)
    unread: OrderedDict[int, None] = field(default_factory=OrderedDict)
    read_through: int = 0
    unread_sent: int = 0
    asked: dict[int, None] = field(default_factory=dict)
    to_answer: dict[int, None] = field(default_factory=dict)
    asked_of_people: int = 0
    """Those of `asked` that are to an operator."""
    records: int = 0
    artifact_bytes: int = 0
    remembered: int = 0
    failed_in_a_row: int = 0
    finished_ms: int = 0

    @property
    def state(self) -> str:
        if self.presence != "present":
            return self.presence
        return "busy" if self.claims else "idle"


@dataclass(slots=True)
class Invite:
    id: str
    role: str
    prefix: str
    max_agents: int
    revoked: bool = False
    slots: dict[str, str] = field(default_factory=dict)
    """Each slot's hash, with its agent."""


@dataclass(slots=True)
class Approval:
    id: int
    agent: str
    task: str | None
    options: tuple[str, ...]
    decided: int = 0
    """The offset of its decision."""
    decided_by: str | None = None


class Credential(NamedTuple):
    agent: str
    kind: str
    """`agent` or `runtime`."""
    valid: bool


class Artifact(NamedTuple):
    bytes: int
    preview: str


class Attachment(NamedTuple):
    """How a run reaches a space."""

    scope: Literal["shared", "caller"]
    """With `caller`, only the items of `caller`."""
    caller: str | None


class Alert(NamedTuple):
    """A record of which a person may want to be told."""

    offset: int
    time_ms: int
    event: str


class Shortfall(NamedTuple):
    agent: str | None
    needs: dict[str, int]


@dataclass(slots=True)
class ThreadTurn:
    """One request in a thread. Its input and its answer are its task's body and result."""

    number: int
    task: str
    version: int
    variant: str
    key: str
    digest: str
    follows: int | None
    accepted: int
    accepted_ms: int
    root: int = 0
    """Once it has started, the turn whose tasks it works on: itself, or the one whose question it answers."""
    ledger: str | None = None
    spent_before: dict[str, int] = field(default_factory=dict)
    usage: dict[str, int] = field(default_factory=lambda: dict.fromkeys(USAGE, 0))
    errors: list[str] = field(default_factory=list)
    """As `turn_counted` has them."""
    outcome: Outcome | None = None
    code: str | None = None
    approval: int | None = None
    """The question in which it ended."""
    ended: int = 0
    ended_ms: int = 0

    @property
    def is_answered(self) -> bool:
        return self.outcome in ("done", "question")


@dataclass(slots=True)
class Thread:
    service: str
    service_id: str
    caller: str
    id: str | None
    turns: list[ThreadTurn] = field(default_factory=list)
    open: dict[str, ThreadTurn] = field(default_factory=dict)
    """By task, oldest first."""
    started: ThreadTurn | None = None
    """The last that a runner took."""

    @property
    def running(self) -> ThreadTurn | None:
        return self.started if self.started and not self.started.outcome else None


@dataclass(slots=True)
class Live:
    """What the writer knows beyond the log. It is lost on a restart, and nothing acknowledged depends on it."""

    tenant: str = "default"
    """For the commands that advice gives."""
    heard_ms: dict[str, int] = field(default_factory=dict)
    resumed_ms: int = 0
    """When the writer last started or woke from a stall. Nothing lapses within one TTL of it."""
    resumed_offset: int = 0
    granted_ms: dict[int, int] = field(default_factory=dict)
    """By fence, when each claim or lease was granted that its holder has yet to name."""
    confirmed: set[int] = field(default_factory=set)
    """The fences that a holder has named at all. A heartbeat that omits one may have been written before it came."""
    held_ms: dict[int, int] = field(default_factory=dict)
    """By reservation, when its holder last named it."""
    takers: dict[str, dict[str | None, int]] = field(default_factory=dict)
    """By agent and the queue that it claims from (None for all), until when it is expected to ask again."""
    retry_passed_over: bool = False
    refusals: dict[tuple[str, str], list[int]] = field(default_factory=dict)
    """By agent and code: when the current second began, and how many refusals fell in it."""
    unsettled: OrderedDict[str, None] = field(default_factory=OrderedDict)
    """Blocked tasks whose dependencies changed."""
    outdated: OrderedDict[tuple[str, str], None] = field(default_factory=OrderedDict)
    """Tasks that have yet to be moved behind a redo, each with the task that was sent back."""
    departed: dict[str, None] = field(default_factory=dict)
    """Agents whose session ended, and who may still hold something."""
    holds: HoldIndex = field(default_factory=HoldIndex)
    wanted: dict[str, dict[Hold, None]] = field(default_factory=dict)
    """By agent, its calls that wait for a lease."""
    waiters_so_far: int = 0
    task_blockers: dict[tuple[str, ...], Hold] = field(default_factory=dict)
    lease_steps: dict[str, tuple[float, int]] = field(default_factory=dict)
    loose_leases: dict[int, str] = field(default_factory=dict)
    """Leases whose claim has ended or whose holder no longer names them, each with the cause."""
    streamed: str = ""
    """What the running turn has written of its answer."""
    followed_ms: int = 0
    """When somebody last began to follow a turn."""
    watched: Container[Hashable] = frozenset()
    woken: dict[Hashable, None] = field(default_factory=dict)

    def wake(self, topic: Hashable) -> None:
        """Notes that calls which wait on `topic` may now get further."""
        if topic in self.watched:
            self.woken[topic] = None


@dataclass(slots=True)
class State:
    offset: int = 0
    time_ms: int = 0
    name: str = ""
    goal: str = ""
    created_ms: int = 0
    ttl_ms: int = 0
    rate_per_s: int = 0
    ended: bool = False
    owner: str | None = None
    """The broker that last took charge, where several share the run's NATS."""
    fork_of: str | None = None
    forked_at: int = 0
    is_case: bool = False
    """Of an eval, which answers for it. So no person is told of it."""

    agents: dict[str, Agent] = field(default_factory=dict)
    credentials: dict[str, Credential] = field(default_factory=dict)
    invites: dict[str, Invite] = field(default_factory=dict)
    artifacts: dict[str, Artifact] = field(default_factory=dict)
    spaces: dict[str, Attachment] = field(default_factory=dict)

    tasks: dict[str, Task] = field(default_factory=dict)
    posted: list[Task] = field(default_factory=list)
    dependents: dict[str, dict[str, None]] = field(default_factory=dict)
    """By task, those that come after it and are not done."""
    redone: dict[str, str] = field(default_factory=dict)
    """Each task that was sent back, with its redo."""
    ready: dict[tuple[str, str], OrderedDict[str, Task]] = field(default_factory=dict)
    """By queue and priority, oldest first. Those with an assignee are not here."""
    assigned: dict[tuple[str, str, str], OrderedDict[str, Task]] = field(default_factory=dict)
    """The other ready tasks, by queue, priority and assignee. No group is empty."""
    timed: dict[str, Task] = field(default_factory=dict)
    """Tasks that are claimed or backing off."""
    counts: Counter[str] = field(default_factory=Counter)
    movable: Counter[str] = field(default_factory=Counter)
    """By queue. Every queue that was ever used has an entry."""

    leases: dict[int, Lease] = field(default_factory=dict)
    board: dict[str, Entry] = field(default_factory=dict)
    board_keys: list[str] = field(default_factory=list)
    """Sorted."""

    senders: dict[int, str] = field(default_factory=dict)
    """By message id, which is the message's offset."""
    questions: dict[int, Question] = field(default_factory=dict)
    replies: dict[int, int] = field(default_factory=dict)

    budgets: dict[str, Budget] = field(default_factory=dict)
    reservations: dict[int, Reservation] = field(default_factory=dict)
    estimates: dict[int, Reservation] = field(default_factory=dict)
    """Reservations that were charged an estimate, with that amount. Their true cost may still come."""

    approvals: dict[int, Approval] = field(default_factory=dict)
    approval_keys: dict[str, int] = field(default_factory=dict)
    steps: dict[str, list[int]] = field(default_factory=dict)
    """By task, until it is done: the offsets of the model calls and tool calls made under its claims."""

    marked: dict[str, str] = field(default_factory=dict)
    """The tasks that have read untrusted text, each with where that first came in."""
    marked_queues: dict[str, str] = field(default_factory=dict)
    """By queue, the first marked task that was worked on."""
    shared_by: str | None = None
    """The first marked task that put anything where the rest of the run can read it."""
    policy: tuple[int, str | None] = (0, None)
    """The serial that last applied, and whom it refused."""
    verdicts: dict[str, int] = field(default_factory=dict)
    """By digest, what guardrails have settled: the offset of a judge's call, or 0."""

    alerts: list[Alert] = field(default_factory=list)
    undecided: dict[str | None, dict[int, str]] = field(default_factory=dict)
    """By task, its open approvals, each as `approval` or `question`."""
    awaited: dict[str, dict[int, None]] = field(default_factory=lambda: {"approval": {}, "question": {}})
    """The approvals, and the questions of either kind, whose answers a person still owes."""
    exhausted: dict[str, Shortfall] = field(default_factory=dict)
    """By scope, the budgets that have refused what can never fit."""
    moved_ms: int = 0
    """When the work last got any further."""
    active_ms: int = 0
    """When an agent or a person last put anything on the log."""

    thread: Thread | None = None
    traffic: dict[tuple[str, int], Counter[str]] = field(default_factory=dict)
    """In a ledger, by service and version: the day's turns, each outcome's count, and their time and cost."""

    live: Live = field(default_factory=Live, compare=False, repr=False)

    def command_line(self, command: str, *arguments: str, options: str = "") -> str:
        return wording.command_line(self.live.tenant, self.name, command, *arguments, options=options)
