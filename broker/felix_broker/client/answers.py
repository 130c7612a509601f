"""What the client's methods return. Each shows an answer's fields as attributes; `vars()` gives them as JSON data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

from felix_broker.client import typed

T = TypeVar("T")

_SHOWN_CHARS = 200


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}..."


class Fields:
    def __init__(self, fields: dict[str, Any]) -> None:
        self.__dict__ = fields

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={_brief(value)}' for name, value in vars(self).items())})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)


class Task(Fields):
    id: str
    title: str
    status: typed.TaskStatus
    queue: str
    priority: str
    result: str | None = None
    agent: str | None = None
    """Who holds it, or who finished it."""
    why: str | None = None
    """Why it is blocked or, if it is ready, why no claim can get it."""
    retry_ms: int | None = None
    """When it becomes ready, if it is blocked because it is backing off."""
    stuck_on: str | None = None
    """The dependency that keeps it blocked until somebody requeues it."""
    unfunded: bool = False
    """It is blocked until its own budget is raised."""
    assignee: str | None = None
    """The only agent that may claim it."""
    redone_as: str | None = None
    """The task that it was sent back as."""
    body: str | None = None
    """Present when the task was asked for by id."""
    meta: dict[str, Any] | None = None

    @property
    def attempts(self) -> list[typed.Attempt]:
        """The claims that ended without a result."""
        return list(vars(self).get("attempts", ()))


class PreviousAttempt(dict[str, Any]):
    """A dict, as each of `Task.attempts` is, whose fields are attributes too, as those of a claim's other parts are."""

    agent: str
    cause: str
    reason: str
    note: str | None

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.__dict__ = fields


class Claim(Fields):
    task: str
    attempt: int
    fence: int
    """Grows with every claim. Give it to an outside system that should turn away a worker which was superseded."""
    title: str
    body: str
    queue: str
    priority: str
    deadline_ms: int
    meta: dict[str, Any] | None = None
    leases: Iterable[str] = ()
    lease_fence: int | None = None
    redo_of: str | None = None
    """The task whose result was sent back. The body has that result, and the feedback."""
    history: Sequence[typed.Utterance] = ()
    """In a thread, what was said before this turn, oldest first."""
    recalled: Sequence[typed.RecalledItem] = ()
    """Under a manifest with `memory.recall`, the items that best fit this task."""

    @property
    def dependencies(self) -> list[Task]:
        """The tasks that this one came after, with their results."""
        return [Task(each) for each in vars(self).get("dependencies", ())]

    @property
    def previous_attempts(self) -> list[PreviousAttempt]:
        """How the last ten claims on this task ended, oldest first."""
        return [PreviousAttempt(each) for each in vars(self).get("previous_attempts", ())]


class Entry(Fields):
    key: str
    value: str | None = None
    version: int
    """The offset that wrote it, or 0 if it is absent."""
    author: str | None = None
    by_person: bool = False

    @property
    def by_operator(self) -> bool:
        """Its author is the built-in operator or a person, and so no agent, whatever that has been granted."""
        return self.by_person or self.author == "operator"


class Lease(Fields):
    fence: int
    """Grows with every lease. Give it to an outside system that should turn away a holder which was superseded."""
    agent: str
    keys: list[str]
    shared: bool
    reason: str | None = None
    task: str | None = None


class Message(Fields):
    id: int
    sender: str
    """Verified by the sender's token."""
    to: str
    body: str
    time_ms: int
    ask: bool = False
    """The sender waits for a message with `reply_to` set to this one's id."""
    reply_to: int | None = None


class Sent(Fields):
    id: int
    sender: str
    recipients: list[str]
    reply: Message | None = None


class Reservation(Fields):
    id: int
    microusd: int
    tokens: int
    deadline_ms: int
    task: str | None = None


class Approval(Fields):
    id: int
    agent: str
    question: str
    """For a tool call, its arguments."""
    options: list[str]
    time_ms: int
    tool: str | None = None
    task: str | None = None
    why: str | None = None
    """What a guardrail or `after_untrusted` has against it."""
    answer: str | None = None
    """None until it is decided."""
    note: str | None = None
    decided_by: str | None = None


class Page(list[T], Generic[T]):
    """A list that may go on: unless `cursor` is None, pass it back for what follows."""

    cursor: Any = None

    @staticmethod
    def of(items: Iterable[T], cursor: Any) -> Page[T]:
        page = Page(items)
        page.cursor = cursor
        return page
