"""A tenant's policy: the keys that it trusts, and the one bundle in force. Only a later bundle replaces that."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from felix_broker.core.commands import Command, Count
from felix_broker.core.errors import Refused
from felix_broker.core.policy import BUNDLE_BYTES, TRUSTED_KEYS
from felix_broker.core.rules import Answer
from felix_broker.service import acting
from felix_broker.service.hosting.commands import carries
from felix_broker.service.hosting.control import Control
from felix_broker.wire import bundles

_IN_FORCE, _TRUSTED = "policy/bundle", "policy/trusted/"


class AboutKey(Command):
    public_key: Annotated[str, Field(max_length=1_000)]


class PushBundle(Command):
    signed: Annotated[str, Field(max_length=BUNDLE_BYTES)]


class GetBundle(Command):
    serial: Count = 0
    """That of the bundle which the caller has, and need not be sent again."""


class InForce(BaseModel):
    serial: int
    key: str
    bundle: dict[str, Any]
    signed: str


class Policies:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._in_force: InForce | None = None
        self._trusted: set[str] = set()

    async def load(self) -> None:
        self._trusted = set(await self._control.entries(_TRUSTED))
        if stored := (await self._control.entries(_IN_FORCE)).get(""):
            self._in_force = InForce.model_validate_json(stored)

    @carries("policies", if_empty={"serial": 0, "bundle": None})
    async def policy_get(self, key: str, command: GetBundle) -> Answer:
        """For runners, which ask every few seconds."""
        if (found := self._in_force) is None:
            return {"serial": 0, "bundle": None}
        return {"serial": found.serial, "bundle": None if found.serial == command.serial else found.bundle}

    @carries("policies", if_empty={"serial": None, "key": None, "bundle": None, "trusted": []})
    async def policy_show(self, key: str, command: Command) -> Answer:
        facts = {name: getattr(self._in_force, name, None) for name in ("serial", "key", "bundle")}
        return facts | {"trusted": sorted(self._trusted)}

    @carries("policies", founds=True)
    async def policy_trust(self, key: str, command: AboutKey) -> Answer:
        name = bundles.name_of(bundles.read_public_key(command.public_key))
        acting.note(key=name)
        async with self._control.changing:
            if name not in self._trusted:
                if len(self._trusted) >= TRUSTED_KEYS:
                    raise Refused("too_large", f"A tenant may trust at most {TRUSTED_KEYS} keys. Untrust one.")
                await self._control.write({_TRUSTED + name: "trusted"})
                self._trusted.add(name)
        return await self.policy_show(key, command)

    @carries("policies", founds=True)
    async def policy_untrust(self, key: str, command: AboutKey) -> Answer:
        """A bundle that the key has signed stays in force, or this would be a way to lift it without a key."""
        name = bundles.name_of(bundles.read_public_key(command.public_key))
        acting.note(key=name)
        async with self._control.changing:
            if name not in self._trusted:
                raise Refused("not_found", "This tenant does not trust that key. `policy show` lists those it does.")
            await self._control.write({_TRUSTED + name: None})
            self._trusted.remove(name)
        return await self.policy_show(key, command)

    @carries("policies", founds=True)
    async def policy_push(self, key: str, command: PushBundle) -> Answer:
        signed = "".join(command.signed.split())
        async with self._control.changing:
            bundle, signer = bundles.verify(signed, self._trusted)
            acting.note(serial=bundle.serial, key=signer)
            content, before = bundle.model_dump(mode="json", exclude_defaults=True), self._in_force
            if before is None or bundle.serial > before.serial:
                pushed = InForce(serial=bundle.serial, key=signer, bundle=content, signed=signed)
                await self._control.write({_IN_FORCE: pushed})
                self._in_force = pushed
            elif content != before.bundle:
                message = f"Serial {before.serial} is in force, and this bundle has {bundle.serial}."
                raise Refused("conflict", f"{message} Sign it with a higher one.", {"serial": before.serial})
        return await self.policy_show(key, command)
