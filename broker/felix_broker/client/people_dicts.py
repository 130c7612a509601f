"""What the methods for users, tokens and the audit trail return."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict


class UserSummary(TypedDict):
    name: str
    role: str
    """For one who signs in, that which the provider last gave them."""
    scopes: list[str]
    signs_in: bool
    """At the OIDC provider."""
    created_ms: int
    revoked: bool


class NewUser(UserSummary):
    token: str
    """It is not shown again."""
    token_id: str


class TokenSummary(TypedDict):
    id: str
    kind: Literal["admin", "user", "login", "viewer", "views", "unrecorded"]
    """`viewer` is in a viewer's address, and `views` for a stock NATS client. One that is `unrecorded` was presented in
    order to be revoked."""
    user: str | None
    role: str | None
    scopes: list[str]
    run: str | None
    note: str | None
    made_from: str | None
    """The id of the user or token with which it is revoked."""
    created_ms: int | None
    expires_ms: int | None
    revoked: bool


class NewToken(TokenSummary):
    token: str
    """It is not shown again."""


class AuditEntry(TypedDict):
    offset: int
    time_ms: int
    by: str | None
    """A user, `operator` for the home's owner and for admin tokens, or None for the broker."""
    token: NotRequired[str]
    """The id of the one that was used."""
    action: str
    about: dict[str, Any]
    changes: list[str]
    """What it wrote, such as `service/support`."""
    refused: NotRequired[str]
