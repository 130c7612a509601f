"""The admin command that is being carried out, for the parts that must know who sent it."""

import asyncio
import time
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from felix_broker.core.passes import Pass
from felix_broker.core.rules import Answer, present
from felix_broker.service.run_handle import Sign
from felix_broker.store.catalog import Listing

_NAMED = (
    *("run", "service", "name", "user", "role", "id", "space", "skill", "dataset", "eval", "receiver"),
    *("weight", "to", "canary", "kind"),
)
"""The arguments that say what a command is about. The others may hold secrets, or a caller's words."""
_LONGEST_CHARS = 64


@dataclass
class Acting:
    held: Pass
    op: str
    arguments: Any
    task: "asyncio.Task[Any] | None" = field(default_factory=asyncio.current_task)
    about: Answer = field(default_factory=dict)
    """What the command has to add for the audit trail."""

    def described(self, now_ms: int, refused: str | None = None) -> Answer:
        given = self.arguments if isinstance(self.arguments, dict) else {}
        about = {
            name: value[:_LONGEST_CHARS] if isinstance(value, str) else value
            for name in _NAMED
            if isinstance(value := given.get(name), str | int) or (isinstance(value, float) and 0 <= value <= 100)
        }
        facts = {"time_ms": now_ms, "by": self.held.name, "token": self.held.token, "action": self.op}
        return facts | {"about": about | self.about} | present(refused=refused)


_ACTING = ContextVar[Acting | None]("acting", default=None)


def begin(held: Pass, op: str, arguments: Any) -> Acting:
    _ACTING.set(acting := Acting(held, op, arguments))
    return acting


def current() -> Acting | None:
    """None in a job of the broker's own, even one that a command started and whose context it has."""
    acting = _ACTING.get()
    return acting if acting is not None and acting.task is asyncio.current_task() else None


def note(**about: str | int) -> None:
    """Adds to what the audit trail will say of the command."""
    if under_way := current():
        under_way.about |= about


def sender() -> Pass:
    acting = current()
    assert acting is not None
    return acting.held


def operator_token(sign: Sign, run: Listing, expires_s: float | None) -> str:
    """The sender's token for one run. It has their name and role, and ends when their own does."""
    held = sender()
    return sign(run, "agent", held.credential_in_a_run, held.name, held.life_s(expires_s, time.time()))
