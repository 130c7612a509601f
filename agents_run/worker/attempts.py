"""How a handler ends an attempt at a task without a result."""

import errno
from collections.abc import Mapping
from typing import Any, Self

from felix_broker.core.errors import Refused
from felix_broker.core.money import RAISE_ADVICE

_NO_ROOM = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM, errno.ENOSPC, errno.ETXTBSY)


class AttemptError(Exception):
    """Fails the attempt with exactly this message as the reason, and logs no traceback."""

    def __init__(self, message: str, *, retry: bool = True) -> None:
        super().__init__(message)
        self.retry = retry
        self.general: Refused | None = None
        """Its cause, if other tasks will meet that too."""


class BudgetOut(Exception):
    """No more can be spent. The task goes back without using an attempt, and carries on after a raise."""

    def __init__(self, message: str, scope: str, needs: Mapping[str, int]) -> None:
        super().__init__(message)
        self.scope, self.needs = scope, needs

    @classmethod
    def of(cls, refusal: Refused) -> Self | None:
        """If a raise is what the refusal calls for."""
        details: dict[str, Any] = refusal.details
        if refusal.code != "budget_exhausted" or "asked" not in details or details["may_yet_fit"]:
            return None
        return cls(refusal.message, details["scope"], details["asked"])

    @property
    def cause(self) -> str:
        """Without the advice on how to raise it."""
        return str(self).partition(RAISE_ADVICE)[0].strip()

    @property
    def is_the_tasks_own(self) -> bool:
        return self.scope.startswith("task/")


class Crowded(Exception):
    """This machine has no room for one more program. The task goes back, and the worker takes fewer at once."""


def is_lack_of_room(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in _NO_ROOM


class CannotWork(Exception):
    """Every other task would fail the same way, so none should pay with an attempt. The worker stops with `refusal`."""

    def __init__(self, refusal: Refused) -> None:
        super().__init__(refusal.message)
        self.refusal = refusal
