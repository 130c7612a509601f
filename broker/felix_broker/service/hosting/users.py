"""Users: those whom an admin adds, and those whom the OIDC provider vouches for."""

import itertools
from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from felix_broker.core import limits
from felix_broker.core.agents import Expiry
from felix_broker.core.commands import Command, Name, Ref
from felix_broker.core.errors import Refused
from felix_broker.core.passes import GATEWAY
from felix_broker.core.rules import Answer
from felix_broker.core.services import Scopes, caller_of
from felix_broker.core.users import User, UserName, UserRole, name_from
from felix_broker.service import acting
from felix_broker.service.hosting.commands import carries
from felix_broker.service.hosting.control import Control
from felix_broker.service.hosting.threads import Threads
from felix_broker.service.hosting.tokens import Tokens, id_for


class AboutUser(Command):
    name: Name


class AddUser(Command):
    name: UserName
    role: UserRole
    scopes: Scopes = Field(default_factory=list)
    expires_s: Expiry | None = None


class SignIn(Command):
    subject: Ref
    claimed_name: Annotated[str, Field(max_length=limits.LINE_BYTES)]
    role: UserRole
    scopes: Scopes = Field(default_factory=list)
    session_s: Expiry | None = None
    """With it they get a token, which lasts this long."""


class Users:
    def __init__(self, control: Control, tokens: Tokens, threads: Threads, now_ms: Callable[[], int]) -> None:
        self._control, self._tokens, self._threads, self._now_ms = control, tokens, threads, now_ms

    @carries("users", founds=True)
    async def user_add(self, key: str, command: AddUser) -> Answer:
        """One who signs in at the provider, and was revoked, may then sign in again."""
        async with self._control.changing:
            before = self._control.users.get(command.name)
            if before and not before.revoked and before.command != key:
                advice = f"`agents-tool token create --user {before.name}` makes another token. To change the role"
                raise Refused("conflict", f"There is already a user {before.name}. {advice}, revoke the user first.")
            user = before if before and before.command == key else self._new(key, command.name, command.role)
            user = user.model_copy(update={"scopes": command.scopes, "subject": before and before.subject})
            made = await self._tokens.issue(self._tokens.of_user(key, user, "user", command.expires_s), user)
        return _describe(user) | {"token": made["token"], "token_id": made["id"]}

    @carries("users", if_empty={"users": []})
    async def user_list(self, key: str, command: Command) -> Answer:
        return {"users": [_describe(user) for _, user in sorted(self._control.users.items())]}

    @carries("users")
    async def user_revoke(self, key: str, command: AboutUser) -> Answer:
        async with self._control.changing:
            user = self._control.user(command.name)
            await self._tokens.revoke([each for each in self._control.tokens.values() if each.user == user.name], user)
        for thread in self._threads.busy(lambda about: about.caller == caller_of(user.name)):
            await thread.cancel_all("cancelled", f"The user {user.name} was revoked.")
        return _describe(user) | {"revoked": True}

    @carries("users", founds=True)
    async def user_sign_in(self, key: str, command: SignIn) -> Answer:
        """A name is bound to the first subject that has it, so nobody gets another's by renaming themselves."""
        under_way = acting.current()
        if under_way is None or under_way.held != GATEWAY:
            raise Refused("denied", "Only the gateway signs people in.", {"action": "user_sign_in"})
        async with self._control.changing:
            before = next((each for each in self._control.users.values() if each.subject == command.subject), None)
            if before and before.revoked:
                raise Refused("denied", f"The user {before.name} was revoked. Ask an admin.")
            user = before or self._new(key, self._free_name(name_from(command.claimed_name)), command.role)
            user = user.model_copy(update={"role": command.role, "subject": command.subject})
            under_way.held = GATEWAY._replace(person=user.name, token=user.id)
            if command.session_s is not None:
                signed_in = user.model_copy(update={"scopes": command.scopes})
                return await self._tokens.issue(self._tokens.of_user(key, signed_in, "login", command.session_s), user)
            if user != before:
                await self._control.write({f"user/{user.name}": user})
        return {"user": user.name, "id": user.id}

    def _new(self, key: str, name: str, role: str) -> User:
        if sum(not each.revoked for each in self._control.users.values()) >= limits.USERS:
            raise Refused("too_large", f"A tenant may have at most {limits.USERS:,} users. Revoke some.")
        return User(name=name, id=id_for(f"user {key}"), role=role, created_ms=self._now_ms(), command=key)

    def _free_name(self, name: str) -> str:
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        return next(each for each in names if each not in self._control.users)


def _describe(user: User) -> Answer:
    return user.model_dump(exclude={"command", "id", "subject"}) | {"signs_in": user.subject is not None}
