"""Signs and verifies NATS JWTs: the operator, its accounts, and the bearer users that are Felix's tokens."""

import base64
import binascii
import dataclasses
import hmac
import json
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

import jwt
from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt.algorithms import OKPAlgorithm

from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.roles import OPERATOR
from felix_broker.wire import subjects
from felix_broker.wire.tokens import Identity, expiry_refusal, identity_in, unchecked_identity

_ALGORITHM = "ed25519-nkey"
_OPERATOR, _ACCOUNT, _USER = 112, 0, 160  # the first byte of a public nkey
_SEEDS = ("operator", "system", "account")
_UNLIMITED = {"subs": -1, "data": -1, "payload": -1}
_QUOTAS = _UNLIMITED | {"imports": -1, "exports": -1, "wildcards": True, "conn": -1, "leaf": 0}
_FOREVER_S = 2**33
_SEED = 144  # the first five bits of a private one
_SUBSCRIPTIONS_PER_CONNECTION = 16
_READER_LIMITS = {"subs": 256, "data": -1, "payload": 8 * limits.KIB}
_CREDS_FILE = """\
-----BEGIN NATS USER JWT-----
{token}
------END NATS USER JWT------

-----BEGIN USER NKEY SEED-----
{seed}
------END USER NKEY SEED------
"""

jwt.register_algorithm(_ALGORITHM, OKPAlgorithm())


class Presented(NamedTuple):
    tenant: str
    id: str
    nkey: str
    run: str | None
    """If it is one of that run's old operator tokens, which go together."""


@dataclass(frozen=True)
class Keys:
    """The private seeds of one installation, in hex. Whoever holds them can make any token."""

    operator: str = dataclasses.field(repr=False)
    system: str = dataclasses.field(repr=False)
    account: str = dataclasses.field(repr=False)
    authority: str | None = None
    """The certificate of a private authority, in base64. Tokens carry it, so that their holders need no file."""

    @classmethod
    def generate(cls) -> Self:
        return cls(*(secrets.token_hex(32) for _ in _SEEDS))

    @property
    def seeds(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in _SEEDS}

    def server_trust(self) -> dict[str, Any]:
        """The part of a nats-server configuration that puts it in operator mode under these keys."""
        system, operator = _public(_ACCOUNT, self.system), _public(_OPERATOR, self.operator)
        accounts = {system: ("system", {"type": "account", "limits": _QUOTAS}), **self._accounts()}
        return {
            "operator": _sign(
                self.operator, operator, operator, "felix", {"type": "operator", "system_account": system}
            ),
            "system_account": system,
            "resolver": "MEMORY",
            "resolver_preload": {key: _sign(self.operator, operator, key, *each) for key, each in accounts.items()},
        }

    def revoking(self, nkeys: list[str], time_s: int) -> list[tuple[str, str]]:
        """Subjects and messages that have NATS shut these users out. Every broker makes the very same ones."""
        operator, revocations = _public(_OPERATOR, self.operator), dict.fromkeys(nkeys, _FOREVER_S)
        return [
            (
                f"$SYS.REQ.ACCOUNT.{key}.CLAIMS.UPDATE",
                _sign(self.operator, operator, key, name, nats | {"revocations": revocations}, iat=time_s, jti="1"),
            )
            for key, (name, nats) in self._accounts().items()
        ]

    def system_token(self) -> str:
        """For sending what `revoking` gives."""
        permissions = {"pub": {"allow": ["$SYS.REQ.ACCOUNT.*.CLAIMS.UPDATE"]}, "sub": {"allow": ["_INBOX.>"]}}
        return _user(self.system, "broker", permissions | _UNLIMITED, **self._trust)

    def nkey_of(self, tenant: str, token_id: str) -> str:
        """By which NATS knows the token of this id, and all that is made from it."""
        return _public(_USER, self._seed_of(tenant, token_id))

    def broker_token(self) -> str:
        """Access to everything in JetStream. It stays in the memory of the broker and the gateway."""
        return _user(self.account, "broker", _UNLIMITED, **self._trust)

    def view_service_token(self) -> str:
        """The broker's way into the readers' account, which has no JetStream and so nothing to write to."""
        return _user(self._readers, "broker", _UNLIMITED, **self._trust)

    def view_reader(self, api_prefix: str, expires_s: float | None = None) -> tuple[str, str]:
        """A token that may ask under `api_prefix` and listen to its own inbox, and the same as a `.creds` file."""
        permissions = {
            "pub": {"allow": [f"{api_prefix}.>", subjects.FLOW_CONTROL]},
            "sub": {"allow": [f"{subjects.inbox(api_prefix)}.>"]},
        }
        _, _, tenant, _, token_id = api_prefix.split(".")
        seed = self._seed_of(tenant, token_id)
        token = _user(self._readers, "reader", permissions | _READER_LIMITS, seed, **_expiry(expires_s))
        prefix = bytes([_SEED | _USER >> 5, (_USER & 31) << 3])
        return token, _CREDS_FILE.format(token=token, seed=_nkey(prefix + bytes.fromhex(seed)))

    def token(self, identity: Identity, expires_s: float | None = None) -> str:
        """A token that may publish on its own command subject, subscribe to its own inbox, and nothing else."""
        permissions = {
            "pub": {"allow": [identity.subject]},
            "sub": {"allow": [f"{subjects.inbox(identity.subject)}.>"]},
            "subs": _SUBSCRIPTIONS_PER_CONNECTION,
            "data": -1,
            "payload": limits.MESSAGE_BYTES,
            # An invite is for the gateway alone. Without this NATS asks for a key that was thrown away.
            "bearer_token": identity.kind != "invite",
        }
        claims: dict[str, Any] = {"felix": dataclasses.asdict(identity)} | self._trust
        seed = self._seed_of(identity.tenant, identity.token_id) if identity.token_id else None
        return _user(self.account, identity.name or identity.kind, permissions, seed, **claims, **_expiry(expires_s))

    def threads_token(self, tenant: str, token_id: str, expires_s: float | None = None) -> str:
        """Lets one connection of a runner's speak for all the agents of its threads. No gateway takes it.

        NATS shuts it out with the token from which it was made.
        """
        subject = subjects.thread_commands(tenant)
        permissions = {"pub": {"allow": [subject]}, "sub": {"allow": [f"{subjects.inbox(subject)}.>"]}}
        nats, seed = permissions | _UNLIMITED | {"payload": limits.MESSAGE_BYTES}, self._seed_of(tenant, token_id)
        return _user(self.account, "runner", nats, seed, **self._trust, **_expiry(expires_s))

    def verify(self, token: str) -> Identity:
        """The identity in a token that these keys signed. Whether it was revoked since, only its run knows."""
        try:
            return identity_in(_verified(token, self.account))
        except jwt.ExpiredSignatureError:
            raise expiry_refusal(unchecked_identity(token)) from None
        except (jwt.InvalidTokenError, KeyError):
            raise Refused("denied", "This broker did not issue that token.") from None

    def examine(self, token: str) -> Presented:
        """Of a token that is presented in order to be revoked."""
        with suppress(jwt.InvalidTokenError, KeyError, ValueError):
            claims = _verified(token, self._readers, verify_exp=False)
            _, _, tenant, _, token_id, _ = claims["nats"]["pub"]["allow"][0].split(".")
            return Presented(tenant, token_id, claims["sub"], None)
        try:
            claims = _verified(token, self.account, verify_exp=False)
            identity = identity_in(claims)
        except (jwt.InvalidTokenError, KeyError):
            raise Refused("invalid", "This broker did not issue the token that is to be revoked.") from None
        if identity.token_id is None:
            raise Refused("invalid", f"That token is revoked in its run, {identity.run}, with `agents-tool agent`.")
        is_shared = identity.credential == OPERATOR
        return Presented(identity.tenant, identity.token_id, claims["sub"], identity.run if is_shared else None)

    def seal(self, content: dict[str, Any]) -> str:
        """Only a holder of these keys can have written it, or can read it."""
        return self._cipher.encrypt(json.dumps(content).encode()).decode()

    def unseal(self, sealed: str) -> dict[str, Any] | None:
        try:
            return dict(json.loads(self._cipher.decrypt(sealed.encode())))
        except InvalidToken:
            return None

    def _accounts(self) -> dict[str, tuple[str, dict[str, Any]]]:
        """The name and the claims of the account that has JetStream, and of the readers', by their public keys."""
        account, readers = _public(_ACCOUNT, self.account), _public(_ACCOUNT, self._readers)
        jetstream = {"mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1}
        # All that crosses between the two accounts, and only towards the readers.
        watched = {"name": "watches", "type": "stream", "subject": subjects.inbox(subjects.ALL_VIEW_READERS)}
        return {
            account: ("felix", {"type": "account", "limits": _QUOTAS | jetstream, "exports": [watched]}),
            readers: ("readers", {"type": "account", "limits": _QUOTAS, "imports": [watched | {"account": account}]}),
        }

    def _seed_of(self, tenant: str, token_id: str) -> str:
        return hmac.digest(bytes.fromhex(self.account), f"token {tenant} {token_id}".encode(), "sha256").hex()

    @property
    def _cipher(self) -> Fernet:
        return Fernet(base64.urlsafe_b64encode(hmac.digest(bytes.fromhex(self.account), b"sealed", "sha256")))

    @property
    def _trust(self) -> dict[str, Any]:
        return {"ca": self.authority} if self.authority else {}

    @property
    def _readers(self) -> str:
        return hmac.digest(bytes.fromhex(self.account), b"view readers", "sha256").hex()


def _user(account_seed: str, name: str, nats: dict[str, Any], seed: str | None = None, **claims: Any) -> str:
    # A bearer token proves nothing with the user's key, so that key can be thrown away.
    user = _public(_USER, seed or secrets.token_hex(32))
    nats = {"type": "user", "bearer_token": True} | nats
    return _sign(account_seed, _public(_ACCOUNT, account_seed), user, name, nats, **claims)


def _verified(token: str, seed: str, *, verify_exp: bool = True) -> dict[str, Any]:
    return jwt.decode(token, _private(seed).public_key(), [_ALGORITHM], {"verify_iat": False, "verify_exp": verify_exp})


def _expiry(expires_s: float | None) -> dict[str, Any]:
    return {} if expires_s is None else {"exp": int(time.time() + expires_s + 1)}


def _sign(seed: str, issuer: str, subject: str, name: str, nats: dict[str, Any], **claims: Any) -> str:
    claims = {
        "iss": issuer,
        "sub": subject,
        "name": name,
        "iat": int(time.time()),
        "jti": secrets.token_hex(8),
    } | claims
    return jwt.encode(claims | {"nats": nats | {"version": 2}}, _private(seed), _ALGORITHM)


@lru_cache(maxsize=16)
def _private(seed: str) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(seed))


def _public(prefix: int, seed: str) -> str:
    return _nkey(bytes([prefix]) + _private(seed).public_key().public_bytes_raw())


def _nkey(body: bytes) -> str:
    return base64.b32encode(body + binascii.crc_hqx(body, 0).to_bytes(2, "little")).decode().rstrip("=")
