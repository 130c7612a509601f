"""How a command can fail: the broker said no, or nobody knows what happened."""

from typing import Any


class Refused(Exception):
    """The broker said no, and nothing changed.

    `code` is a stable name such as `denied` or `claim_lost`, `message` says what to do next, and `details` holds the
    facts behind it. A rule raises it to give up early, and the machine hands it on as an ordinary answer.
    """

    def __init__(self, code: str, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(code, message, details)
        self.code = code
        self.message = message
        self.details = details or {}

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Unavailable(Exception):
    """The broker did not answer in time. The command may or may not have happened."""
