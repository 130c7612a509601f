"""What a token says about itself. Reading one needs no key and proves nothing: see `signing` for that."""

import base64
import json
import math
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from felix_broker.core.errors import Refused
from felix_broker.core.passes import revocation_id
from felix_broker.wire import subjects
from felix_broker.wire.user_paths import expand_user


@dataclass(frozen=True, slots=True)
class Identity:
    """The `felix` claim of a token."""

    kind: str
    """`agent`, `runtime`, `invite` or `admin`."""
    tenant: str
    credential: str
    url: str
    """The NATS server, or several with commas between."""
    http_url: str | None = None
    run: str | None = None
    run_id: str | None = None
    name: str | None = None

    @property
    def subject(self) -> str:
        return subjects.commands(self.tenant, self.run_id, self.credential)

    @property
    def token_id(self) -> str | None:
        """Under which its tenant revokes it. None for an agent's or an invite's."""
        return revocation_id(self.run_id, self.credential)


def identity_in(claims: dict[str, Any]) -> Identity:
    known = Identity.__dataclass_fields__
    return Identity(**{name: value for name, value in claims["felix"].items() if name in known})


def read_token(token: str) -> Identity:
    identity = unchecked_identity(token)
    if (expiry_s(token) or math.inf) <= time.time():
        raise expiry_refusal(identity)
    return identity


def unchecked_identity(token: str) -> Identity:
    """Even of one that has expired."""
    try:
        if not isinstance(expiry_s(token) or 0, int | float):
            raise TypeError
        return identity_in(_claims(token))
    except (ValueError, KeyError, TypeError, AttributeError):
        if token.endswith(".token"):
            raise Refused("invalid", "That is a token file's path, not a token. Use the file's content.") from None
        raise Refused(
            "invalid",
            "That is not a Felix token. Use the whole string that `agents-tool agent add` or `user add` gave.",
        ) from None


def unsigned(identity: Identity) -> str:
    """Tells a client who it is, on a connection that is already open. No server and no gateway takes it."""
    return f".{base64.urlsafe_b64encode(json.dumps({'felix': asdict(identity)}).encode()).decode()}."


def is_felix_token(text: str) -> bool:
    """Whether or not it is valid. The broker's own has only the claim for NATS."""
    try:
        return not _claims(text).keys().isdisjoint(("felix", "nats"))
    except (ValueError, TypeError, RecursionError):
        return False


def expiry_s(token: str) -> float | None:
    """When a well-formed token expires, in seconds since the epoch."""
    return _claims(token).get("exp")


def authority_in(token: str) -> str | None:
    """The certificate, in base64, of the private authority that a well-formed token tells its holder to trust."""
    return str(_claims(token).get("ca", "")) or None


def _claims(token: str) -> dict[str, Any]:
    _, payload, _ = token.split(".")
    return dict(json.loads(base64.urlsafe_b64decode(payload + "==")))


def revoked_refusal() -> Refused:
    return Refused("denied", "This token was revoked. Sign in again, or ask an admin for a new one.")


def expiry_refusal(identity: Identity | None = None) -> Refused:
    if identity is not None and identity.token_id is not None:
        return Refused("denied", "This token has expired. Sign in again, or ask an admin for a new one.")
    return Refused("denied", "This token has expired. Get a new one with `agents-tool agent rotate RUN NAME`.")


def find_token(token_file: str | Path | None = None) -> str:
    """The token in `token_file`, else in `FELIX_TOKEN`, else in the file that `FELIX_TOKEN_FILE` names."""
    if token_file is None and (token := os.environ.get("FELIX_TOKEN", "").strip()):
        return token
    path = token_file or os.environ.get("FELIX_TOKEN_FILE")
    if not path:
        raise Refused(
            "invalid",
            "No token was given. Make one with `agents-tool agent add RUN NAME --role worker`, "
            "then pass --token-file or set FELIX_TOKEN or FELIX_TOKEN_FILE.",
        )
    try:
        return expand_user(path, "The token file").read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise Refused("invalid", f"The token file {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise Refused("invalid", f"The token file {path} is not UTF-8 text. Save it as UTF-8.") from None
