"""The tokens of people and admins, and credentials for views: making, listing and revoking them."""

import hashlib
from collections.abc import Callable, Iterable
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from felix_broker.core import limits, users
from felix_broker.core.agents import Expiry
from felix_broker.core.commands import Command, Line, Name
from felix_broker.core.errors import Refused
from felix_broker.core.passes import Pass
from felix_broker.core.rules import Answer
from felix_broker.core.runs import AboutRun
from felix_broker.core.users import Token, User
from felix_broker.service import acting
from felix_broker.service.hosting.commands import carries
from felix_broker.service.hosting.control import Control
from felix_broker.service.revocations import Revocations
from felix_broker.wire.signing import Presented

_DROPPED_AT_ONCE = 100
_REVOKED_AT_ONCE = 200


class Signer(NamedTuple):
    """What a tenant's tokens need of the broker's keys."""

    sign: Callable[[str, Pass], str]
    """Takes the tenant."""
    views: Callable[[str, str, str, float | None], Answer]
    """Takes the tenant, a run's name, the credential's id and its seconds of life."""
    examine: Callable[[str], Presented]
    revocations: Revocations


class CreateToken(Command):
    user: Name | None = None
    """By default it is the sender's own, and ends when the sender's token does."""
    run: Name | None = None
    kind: Literal["viewer"] | None = None
    note: Line | None = None
    expires_s: Expiry | None = None


class OpenViews(AboutRun):
    expires_s: Expiry | None = None


class ListTokens(Command):
    user: Name | None = None
    cursor: Name | None = None


class RevokeToken(Command):
    id: Name | None = None
    parts: Annotated[list[str], Field(min_length=3, max_length=3)] | None = None
    """The token itself, split at its dots, since a client masks a whole one."""


def id_for(command: str) -> str:
    """So that a retry makes no second one."""
    return hashlib.sha256(command.encode()).hexdigest()[:12]


class Tokens:
    def __init__(self, control: Control, tenant: str, signer: Signer, now_ms: Callable[[], int]) -> None:
        self._control, self._tenant, self._signer, self._now_ms = control, tenant, signer, now_ms

    async def restore_revocations(self) -> None:
        """A control run that came from a backup has some that these brokers have never heard of."""
        await self._bar(each for each in self._control.users.values() if each.revoked)
        await self._bar(each for each in self._control.tokens.values() if each.revoked)

    @carries("tokens", founds=True)
    async def token_create(self, key: str, command: CreateToken) -> Answer:
        held, control = acting.sender(), self._control
        async with control.changing:
            if command.user in (None, held.person):
                kind: Literal["viewer", "user", "admin"] = command.kind or ("user" if held.person else "admin")
                made = self._like_the_senders(key, kind, command.expires_s)
            elif held.role != "admin":
                raise users.lacks_role(held, "a token for another user", "admin")
            elif (user := control.user(command.user or "")).revoked or user.subject:
                why = "was revoked" if user.revoked else "signs in at the provider, with `agents-tool login`"
                raise Refused("conflict", f"{user.name} {why}.")
            else:
                made = self.of_user(key, user, "user", command.expires_s)
            return await self.issue(made.model_copy(update={"run": command.run, "note": command.note}))

    @carries("tokens", founds=True)
    async def run_views(self, key: str, command: OpenViews) -> Answer:
        async with self._control.changing:
            made = self._like_the_senders(key, "views", command.expires_s)
            made = made.model_copy(update={"run": command.run, "role": None, "scopes": []})
            life_s = made.expires_ms and (made.expires_ms - self._now_ms()) / 1000 - 1
            credential = self._signer.views(self._tenant, command.run, made.id, life_s)
            await self._record(made)
        return credential | {"id": made.id}

    @carries("tokens", if_empty={"tokens": [], "cursor": None})
    async def token_list(self, key: str, command: ListTokens) -> Answer:
        """All but an admin see only their own."""
        held = acting.sender()
        if held.role != "admin" and command.user not in (None, held.person):
            raise users.lacks_role(held, "listing another user's tokens", "admin")
        user = command.user if held.role == "admin" else held.person
        found = sorted(
            each.id
            for each in self._control.tokens.values()
            if user in (None, each.user) and each.id > (command.cursor or "") and not each.has_expired(self._now_ms())
        )
        page = [describe(self._control.tokens[each]) for each in found[: limits.PAGE_ITEMS]]
        return {"tokens": page, "cursor": page[-1]["id"] if len(found) > len(page) else None}

    @carries("tokens", founds=True)
    async def token_revoke(self, key: str, command: RevokeToken) -> Answer:
        held = acting.sender()
        async with self._control.changing:
            found = self._presented(".".join(command.parts)) if command.parts else self._named(command.id)
            if held.role != "admin" and found.user != held.person:
                raise users.lacks_role(held, "revoking another's token", "admin")
            acting.note(id=found.id)
            await self.revoke([found])
        return describe(found) | {"revoked": True}

    def of_user(self, key: str, user: User, kind: Literal["user", "login"], expires_s: float | None) -> Token:
        terms = {"user": user.name, "role": user.role, "scopes": user.scopes, "made_from": user.id}
        return Token(id=id_for(key), kind=kind, **terms, **self._times(expires_s))

    async def issue(self, made: Token, user: User | None = None) -> Answer:
        """With the control run's lock. `user` is written in the same commit."""
        made = await self._record(made, user)
        held = Pass(made.role or "", made.user or "", made.id, (made.expires_ms or 0) // 1000)
        return describe(made) | {"token": self._signer.sign(self._tenant, held)}

    async def revoke(self, ended: list[Token], user: User | None = None) -> None:
        """With the control run's lock. What was made from them goes too.

        They are barred first and `ended` is written last, so a repeat finishes whatever was cut off.
        """
        ids = {each.id for each in ended} | ({user.id} if user else set())
        while later := [each for each in self._control.tokens.values() if each.made_from in ids and each.id not in ids]:
            ended, ids = later + ended, ids | {each.id for each in later}
        await self._bar([*filter(None, [user]), *ended])
        entries: list[tuple[str, Token | User]] = [(f"token/{each.id}", each) for each in ended]
        entries += [(f"user/{user.name}", user)] if user else []
        changes = [(key, each.model_copy(update={"revoked": True})) for key, each in entries if not each.revoked]
        for start in range(0, len(changes), _REVOKED_AT_ONCE):
            await self._control.write(dict(changes[start : start + _REVOKED_AT_ONCE]))

    async def _bar(self, ended: Iterable[User | Token]) -> None:
        for each in list(ended):
            if isinstance(each, User):
                await self._signer.revocations.add(self._tenant, each.id, None, [])
            elif not each.has_expired(self._now_ms()):
                await self._signer.revocations.add(self._tenant, each.id, each.expires_ms, each.nkeys)

    def _like_the_senders(
        self, key: str, kind: Literal["admin", "user", "viewer", "views"], expires_s: float | None
    ) -> Token:
        held, own = acting.sender(), self._control.tokens.get(acting.sender().token)
        times = self._times(held.life_s(expires_s, self._now_ms() / 1000))
        terms = {"user": held.person or None, "role": held.role, "scopes": own.scopes if own else []}
        return Token(id=id_for(key), kind=kind, made_from=held.token, **terms, **times)

    def _times(self, life_s: float | None) -> dict[str, int | None]:
        """It ends on a whole second, as a JWT does."""
        now_ms = self._now_ms()
        return {"created_ms": now_ms, "expires_ms": None if life_s is None else int(now_ms / 1000 + life_s + 1) * 1000}

    async def _record(self, made: Token, user: User | None = None) -> Token:
        control = self._control
        if made.id in control.tokens:
            return control.tokens[made.id]
        # The sender may have been revoked while this waited for the lock.
        if self._signer.revocations.has(self._tenant, made.made_from):
            raise Refused("denied", "This token was revoked.")
        expired = [each.id for each in control.tokens.values() if each.has_expired(self._now_ms())]
        others = [each for each in control.tokens.values() if not (each.revoked or each.has_expired(self._now_ms()))]
        if sum(each.user == made.user for each in others) >= limits.TOKENS_PER_USER:
            whose = made.user or "The tenant's admin"
            raise Refused("too_large", f"{whose} may have at most {limits.TOKENS_PER_USER:,} tokens. Revoke some.")
        acting.note(id=made.id, kind=made.kind)
        entries: dict[str, Token | User | None] = {f"user/{user.name}": user} if user else {}
        entries |= {f"token/{made.id}": made} | dict.fromkeys(f"token/{each}" for each in expired[:_DROPPED_AT_ONCE])
        await control.write(entries)
        return made

    def _named(self, token: str | None) -> Token:
        if token not in self._control.tokens:
            advice = "`agents-tool token list` shows them. For one that is not there, give the token itself."
            raise Refused("not_found", f"There is no token {token!r}. {advice}")
        return self._control.tokens[token]

    def _presented(self, token: str) -> Token:
        shown = self._signer.examine(token)
        if shown.tenant != self._tenant:
            raise Refused("invalid", f"That token is of the tenant {shown.tenant}. Revoke it there.")
        if user := next((each for each in self._control.users.values() if each.id == shown.id), None):
            raise Refused("invalid", f"That token was made from a JWT of {user.name}'s. Revoke the user.")
        known = self._control.tokens.get(shown.id)
        if known and (known.kind != "unrecorded" or shown.nkey in known.nkeys):
            return known
        # One that was made from it for a run may expire sooner, so the one presented says nothing of its end.
        nkeys = [*(known.nkeys if known else ()), shown.nkey]
        return Token(id=shown.id, kind="unrecorded", run=shown.run, nkeys=nkeys)


def describe(token: Token) -> Answer:
    return token.model_dump(exclude={"command", "nkeys"})
