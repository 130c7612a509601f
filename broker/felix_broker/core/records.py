"""The fields of each kind of record. mypy holds the rules and folds to them, and an import holds a foreign log.

They stand apart from their rules because the client names them too, and must not wait for pydantic to load.
"""

from typing import Annotated, Any, Literal, NotRequired

from typing_extensions import ReadOnly, TypedDict

from felix_broker.core import limits
from felix_broker.core.fields import (
    MAX_SAFE_INTEGER,
    Count,
    Credentials,
    Key,
    LeaseKeys,
    Line,
    Must,
    Name,
    Pattern,
    Preview,
    Ref,
    Scope,
    Short,
    Size,
    Text,
    Word,
)  # fmt: skip

STAMPS = ("offset", "time_ms", "by")
"""Every record on the log has these. They are declared as optional because a rule leaves them to `machine.stamp`."""


class Common(TypedDict, total=False):
    """Readers look for `agent` and `task` in every kind, those of later versions too."""

    offset: Count
    time_ms: Count
    by: ReadOnly[Name | None]
    agent: ReadOnly[Name]
    task: ReadOnly[Key]


class _ByAgent(Common, total=False):
    by: Name


class _OnAgent(Common):
    agent: Name


class _OnTask(Common):
    task: Key


# A text is there whole or, over 4 KiB, as its artifact's particulars.
class BodyText(TypedDict, total=False):
    body: Text
    body_ref: Ref
    body_bytes: Size
    body_preview: Preview


class ResultText(TypedDict, total=False):
    result: Text
    result_ref: Ref
    result_bytes: Size
    result_preview: Preview


class ReasonText(TypedDict, total=False):
    reason: Text
    reason_ref: Ref
    reason_bytes: Size
    reason_preview: Preview


class ValueText(TypedDict, total=False):
    value: Text
    value_ref: Ref
    value_bytes: Size
    value_preview: Preview


class QuestionText(TypedDict, total=False):
    question: Text
    question_ref: Ref
    question_bytes: Size
    question_preview: Preview


class PromptText(TypedDict, total=False):
    prompt: Text
    prompt_ref: Ref
    prompt_bytes: Size
    prompt_preview: Preview


class ResponseText(TypedDict, total=False):
    response: Text
    response_ref: Ref
    response_bytes: Size
    response_preview: Preview


class ThinkingText(TypedDict, total=False):
    thinking: Text
    thinking_ref: Ref
    thinking_bytes: Size
    thinking_preview: Preview


class ArgumentsText(TypedDict, total=False):
    arguments: Text
    arguments_ref: Ref
    arguments_bytes: Size
    arguments_preview: Preview


class RequestText(TypedDict, total=False):
    request: Text
    request_ref: Ref
    request_bytes: Size
    request_preview: Preview


class RemarksText(TypedDict, total=False):
    remarks: Text
    remarks_ref: Ref
    remarks_bytes: Size
    remarks_preview: Preview


class RunCreated(Common):
    kind: Literal["run_created"]
    run: Name
    goal: Text
    ttl_ms: Annotated[int, Must(ge=limits.MIN_TTL_S * 1000, le=limits.MAX_TTL_S * 1000)]
    rate_per_s: Count


class RunImported(Common):
    kind: Literal["run_imported"]
    run: Name


class RunForked(Common):
    kind: Literal["run_forked"]
    run: Name
    source: Name


class OwnerChanged(Common):
    kind: Literal["owner_changed"]
    broker: Name


class RunEnded(Common):
    kind: Literal["run_ended"]


class AgentAdded(_OnAgent):
    kind: Literal["agent_added"]
    role: Word
    grants: dict[Word, Annotated[list[Pattern], Must(max_length=limits.PATTERNS_PER_GRANT)]]
    credentials: Credentials
    invite: NotRequired[Name]
    slot: NotRequired[Ref]


class InviteAdded(Common):
    kind: Literal["invite_added"]
    invite: Name
    role: Word
    prefix: Name
    max_agents: Count


class InviteRevoked(Common):
    kind: Literal["invite_revoked"]
    invite: Name


class AgentRotated(_OnAgent):
    kind: Literal["agent_rotated"]
    credentials: Credentials


class AgentGone(_OnAgent):
    kind: Literal["agent_revoked", "agent_lost"]


class AgentJoined(_OnAgent):
    kind: Literal["agent_joined"]
    session: Short


class AgentLeft(_OnAgent):
    kind: Literal["agent_left"]
    cause: NotRequired[Word]


class TaskPosted(_OnTask, BodyText):
    kind: Literal["task_posted"]
    title: Line
    queue: Name
    priority: Literal["high", "normal", "low"]
    max_attempts: Annotated[int, Must(ge=1, le=limits.ATTEMPTS_PER_TASK)]
    timeout_ms: Count
    status: Literal["blocked", "ready"]
    after: NotRequired[list[Key]]
    leases: NotRequired[LeaseKeys]
    meta: NotRequired[dict[str, Any]]
    digest: NotRequired[Short]
    assignee: NotRequired[Name]
    redo_of: NotRequired[Key]


class TaskUpdated(_ByAgent, BodyText):
    """It has only the fields that changed."""

    kind: Literal["task_updated"]
    task: Key
    status: Literal["blocked", "ready", "dead", "cancelled"]
    title: NotRequired[Line]
    after: NotRequired[list[Key]]
    priority: NotRequired[Literal["high", "normal", "low"]]
    queue: NotRequired[Name]
    assignee: NotRequired[Name]
    unassigned: NotRequired[bool]


class TaskRelinked(_OnTask):
    kind: Literal["task_relinked"]
    old: Key
    new: Key
    status: Literal["blocked", "dead", "cancelled"]


class TaskMoved(_OnTask):
    kind: Literal["task_ready", "task_unstuck", "task_cancelled"]


class TaskStuck(_OnTask):
    kind: Literal["task_stuck"]
    on: Key


class TaskUnfunded(_OnTask):
    kind: Literal["task_unfunded"]
    microusd: NotRequired[Count]
    tokens: NotRequired[Count]


class TaskClaimed(_ByAgent):
    kind: Literal["task_claimed"]
    task: Key
    attempt: Count
    deadline_ms: Count
    taken_from: NotRequired[Name]


class TaskExtended(_OnTask):
    kind: Literal["task_extended"]
    fence: Count
    deadline_ms: Count
    note: NotRequired[Line]


class TaskFinished(_ByAgent, ResultText):
    kind: Literal["task_done", "task_duplicate"]
    task: Key
    fence: Count


class OnClaim(_OnTask):
    agent: Name
    attempt: Count
    fence: Count


class TaskFailed(OnClaim, ReasonText):
    kind: Literal["task_failed"]
    retry_ms: NotRequired[Count]


class ClaimEnded(OnClaim):
    kind: Literal["task_released", "task_lapsed"]
    cause: Word


class TaskDead(_OnTask):
    kind: Literal["task_dead"]
    attempts: Count


class TaskRequeued(_OnTask):
    kind: Literal["task_requeued"]
    status: Literal["blocked", "ready"]


class BoardPut(_ByAgent, ValueText):
    kind: Literal["board_put"]
    key: Key
    replaces: Count


class BoardDeleted(_ByAgent):
    kind: Literal["board_deleted"]
    key: Key
    replaces: Count


class BoardConflict(_ByAgent):
    kind: Literal["board_conflict"]
    key: Key
    read: Count
    version: Count
    author: NotRequired[Name]


class LeaseTaken(_ByAgent):
    kind: Literal["lease_taken"]
    keys: LeaseKeys
    shared: bool
    reason: NotRequired[Text]
    waited_ms: NotRequired[Annotated[int, Must(ge=-MAX_SAFE_INTEGER, le=MAX_SAFE_INTEGER)]]
    """Negative if the clock was set back during the wait."""
    supersedes: NotRequired[list[Key]]


class LeaseEnded(_OnAgent):
    kind: Literal["lease_released", "lease_lapsed"]
    fence: Count
    keys: LeaseKeys
    cause: Word


class LeaseConflict(_ByAgent):
    kind: Literal["lease_conflict"]
    key: Key
    holder: Name
    held: Key
    reason: NotRequired[Text]
    deadlock: NotRequired[bool]


class MessageSent(_ByAgent, BodyText):
    kind: Literal["message_sent"]
    to: Short
    recipients: list[Name]
    reply_to: NotRequired[Count]
    ask: NotRequired[bool]
    posing_as: NotRequired[Short]


class MailRead(_ByAgent):
    kind: Literal["mail_read"]
    through: NotRequired[Count]
    message: NotRequired[Count]


class BudgetSet(Common):
    kind: Literal["budget_set"]
    scope: Scope
    microusd: NotRequired[Count]
    tokens: NotRequired[Count]


class SpendReserved(_ByAgent):
    kind: Literal["spend_reserved"]
    microusd: Count
    tokens: Count
    deadline_ms: Count
    note: NotRequired[Line]
    hold_ms: NotRequired[Count]


class SpendSettled(_OnAgent):
    kind: Literal["spend_settled"]
    reservation: Count
    microusd: Count
    tokens: Count
    estimate: bool
    cause: NotRequired[Word]


class GrantChanged(_OnAgent):
    kind: Literal["grant_added", "grant_removed"]
    action: Word
    pattern: Pattern


class ApprovalAsked(_ByAgent, QuestionText):
    kind: Literal["approval_asked"]
    digest: Short
    options: Annotated[list[Line], Must(max_length=limits.OPTIONS_PER_QUESTION)]
    tool: NotRequired[Key]
    why: NotRequired[Line]


class ApprovalDecided(_ByAgent):
    kind: Literal["approval_decided"]
    approval: Count
    answer: Text
    note: NotRequired[Line]


class OnCall(_ByAgent):
    duration_ms: Count
    fence: NotRequired[Count]
    code: NotRequired[Word]
    meta: NotRequired[dict[str, Any]]


class ModelCall(OnCall, PromptText, ResponseText, ThinkingText):
    kind: Literal["model_call"]
    model: Line
    reservation: Count
    input_tokens: Count
    output_tokens: Count
    cache_read_tokens: Count
    cache_write_tokens: Count
    microusd: NotRequired[Count]
    estimate: NotRequired[bool]
    follows: NotRequired[Count]


class ToolCall(OnCall, ArgumentsText, ResultText):
    kind: Literal["tool_call"]
    tool: Key
    call: NotRequired[Key]


class ArtifactStored(_ByAgent):
    kind: Literal["artifact_stored"]
    ref: Ref
    bytes: Size
    preview: Preview


class CommandRefused(Common):
    kind: Literal["refused"]
    code: Word
    command: NotRequired[Short]
    message: NotRequired[Short]
    action: NotRequired[Word]
    resource: NotRequired[Short]
    count: NotRequired[Count]
    needs: NotRequired[dict[Word, Count]]


Outcome = Literal["done", "question", "failed", "cancelled"]


class ThreadOpened(Common):
    kind: Literal["thread_opened"]
    service: Name
    service_id: Name
    caller: Name
    thread: NotRequired[Key]


class TurnAccepted(_OnTask, RequestText):
    kind: Literal["turn_accepted"]
    version: Count
    variant: Word
    key: Short
    digest: Short
    follows: NotRequired[Count]


class TurnStarted(_OnTask):
    kind: Literal["turn_started"]
    root: Count
    ledger: Word
    runner: Short


class TurnEnded(_OnTask, RemarksText):
    kind: Literal["turn_ended"]
    outcome: Outcome
    code: NotRequired[Word]
    reason: NotRequired[Text]
    approval: NotRequired[Count]


class TurnCounted(Common):
    kind: Literal["turn_counted"]
    run: Name
    service_id: Name
    version: Count
    outcome: Outcome
    code: NotRequired[Word]
    duration_ms: Count
    microusd: Count
    tokens: Count
    variant: NotRequired[Word]
    errors: NotRequired[list[Short]]
    """For each way in which calls failed, the tool and the code, with a space between."""


ItemKind = Literal["note", "conversation", "procedure"]


class MemoryAttached(Common):
    kind: Literal["memory_attached"]
    space: Name
    scope: Literal["shared", "caller"]
    caller: NotRequired[Name]


class MemoryDetached(Common):
    kind: Literal["memory_detached"]
    space: Name


class MemoryRemembered(_ByAgent):
    """It has no text, so that the item can be erased."""

    kind: Literal["memory_remembered"]
    space: Name
    item: Key
    item_kind: ItemKind
    known: NotRequired[bool]
    replaces: NotRequired[Key]


class RecalledItem(TypedDict):
    id: Key
    text: Annotated[str, Must(max_length=limits.ITEM_BYTES)]
    kind: ItemKind
    author: Short
    run: Name | None
    time_ms: Count
    untrusted: bool
    """Its author had read text from outside, such as a web page."""
    score: float


class MemoryRecalled(_ByAgent):
    kind: Literal["memory_recalled"]
    space: Name
    query: Text
    items: Annotated[list[RecalledItem], Must(max_length=limits.ITEMS_PER_RECALL)]


class MemoryForgotten(_ByAgent):
    kind: Literal["memory_forgotten"]
    space: Name
    item: Key


class PolicyApplied(_ByAgent):
    kind: Literal["policy_applied"]
    serial: Count
    refuses: NotRequired[Line]
    """The agents that it does not let work."""


GuardAction = Literal["blocked", "failed", "masked", "withheld", "asked", "approved"]


class GuardActed(_ByAgent):
    kind: Literal["guard_acted"]
    task: Key
    guard: Name
    on: Literal["input", "tool_call", "tool_result", "output"]
    action: GuardAction
    reason: Line
    digest: Ref
    tool: NotRequired[Key]
    approved: NotRequired[Annotated[list[Ref], Must(max_length=limits.PAGE_ITEMS)]]
    """The digests of the texts that a person has let pass."""


class TaskMarked(_ByAgent):
    """The task has read untrusted text, or is about to."""

    kind: Literal["task_marked"]
    task: Key
    source: Key
    via: NotRequired[Key]
    """The marked task that could have written it."""


# fmt: off
LogRecord = (
    RunCreated | RunImported | RunForked | OwnerChanged | RunEnded | InviteAdded | InviteRevoked | GrantChanged
    | AgentAdded | AgentRotated | AgentGone | AgentJoined | AgentLeft
    | TaskPosted | TaskMoved | TaskStuck | TaskUnfunded | TaskDead | TaskRequeued | TaskUpdated | TaskRelinked
    | TaskClaimed | TaskExtended | TaskFinished | TaskFailed | ClaimEnded
    | BoardPut | BoardDeleted | BoardConflict | LeaseTaken | LeaseEnded | LeaseConflict | MessageSent | MailRead
    | BudgetSet | SpendReserved | SpendSettled | ApprovalAsked | ApprovalDecided | ModelCall | ToolCall
    | ArtifactStored | CommandRefused | ThreadOpened | TurnAccepted | TurnStarted | TurnEnded | TurnCounted
    | MemoryAttached | MemoryDetached | MemoryRemembered | MemoryRecalled | MemoryForgotten
    | PolicyApplied | GuardActed | TaskMarked
)
"""Any record. A test of its `kind` narrows it."""
