"""What a tenant's control run holds of its users and their tokens, and what each role may ask of the broker."""

import re
import unicodedata
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from felix_broker.core import limits
from felix_broker.core.commands import AnyCase, Name
from felix_broker.core.errors import Refused
from felix_broker.core.passes import Pass
from felix_broker.core.services import Stored

_TAKEN = re.compile(r"operator|(felix|plugin|sub|sha)-.*|.*-person[0-9]*")

_CALLING = ("key_check", "service_list", "thread_find", "thread_list", "token_list", "token_revoke")
_LOOKING = (
    *("run_list", "run_open", "run_views", "run_verify", "export_commits", "export_artifact", "thread_waiting"),
    *("service_show", "schedule_list", "skill_list", "dataset_list", "eval_list", "eval_find", "token_create"),
    *("memory_spaces", "memory_search", "memory_list", "policy_get", "policy_show"),
    *("service_version", "service_files", "dataset_find", "key_list"),
)
_OPERATING = (
    *("run_create", "run_delete", "run_rebuild", "run_fork", "import_put", "run_import"),
    *("notify_set", "notify_list", "notify_hasten", "memory_add", "memory_import", "memory_forget"),
    *("service_promote", "service_rollback", "service_pause", "service_resume"),
    *("schedule_run", "schedule_pause", "schedule_resume"),
    *("dataset_put", "dataset_delete", "eval_put", "eval_delete"),
)
_NOT_FOR_VIEWERS = ("turn_submit", "upload_put", "thread_delete")
LEAST_ROLE = {
    **dict.fromkeys((*_CALLING, *_NOT_FOR_VIEWERS), "caller"),
    **dict.fromkeys(_LOOKING, "viewer"),
    **dict.fromkeys(_OPERATING, "operator"),
}
"""Every other command takes an admin."""


def _check_user(name: str) -> str:
    if len(name) > limits.USER_NAME_CHARS:
        raise ValueError(f"a user's name has at most {limits.USER_NAME_CHARS} characters, and this has {len(name)}")
    if _TAKEN.fullmatch(name):
        raise ValueError(f"the broker keeps names such as {name!r} for itself. Pick another")
    return name


UserName = Annotated[Name, AfterValidator(_check_user)]
UserRole = Annotated[Literal["admin", "operator", "viewer"], AnyCase]


class User(Stored):
    name: str
    id: str
    """A user who is revoked and added again has another. It is the id in the pass of their provider's JWTs."""
    role: str
    scopes: list[str] = Field(default_factory=list)
    subject: str | None = None
    """The digest of who they are to the OIDC provider, whose claims then decide their role and scopes."""
    created_ms: int
    revoked: bool = False


class Token(Stored):
    """The token itself is nowhere."""

    id: str
    kind: Literal["admin", "user", "login", "viewer", "views", "unrecorded"]
    user: str | None = None
    role: str | None = None
    scopes: list[str] = Field(default_factory=list)
    run: str | None = None
    note: str | None = None
    made_from: str | None = None
    """The id of the user or token with which it is revoked."""
    created_ms: int | None = None
    expires_ms: int | None = None
    revoked: bool = False
    nkeys: list[str] = Field(default_factory=list)
    """By which NATS knows it, if they do not follow from its id."""

    def has_expired(self, now_ms: int) -> bool:
        return self.expires_ms is not None and self.expires_ms <= now_ms


def may_send(held: Pass, op: str) -> bool:
    return held.is_at_least(LEAST_ROLE.get(op, "admin")) and not (held.role == "viewer" and op in _NOT_FOR_VIEWERS)


def lacks_role(held: Pass, op: str, role: str | None = None) -> Refused:
    needed = role or ("operator" if op in _NOT_FOR_VIEWERS else LEAST_ROLE.get(op, "admin"))
    message = f"{held.name} has the role {held.role}, and {op} takes the role {needed}. Ask an admin."
    return Refused("denied", message, {"action": op, "role": needed})


def name_from(claim: str) -> str:
    """The nearest that a user may be called to what a provider calls them. It leaves room for a number."""
    plain = unicodedata.normalize("NFKD", claim.partition("@")[0][:200].lower()).encode("ascii", "ignore").decode()
    name = re.sub(r"[^a-z0-9_]+", "-", plain).strip("-")[: limits.USER_NAME_CHARS - 6]
    return name.replace("-", "_") + "_" if _TAKEN.fullmatch(f"{name}-2") or _TAKEN.fullmatch(name) else name or "user"
