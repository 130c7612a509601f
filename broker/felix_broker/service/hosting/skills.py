"""The skills that a tenant has switched off. Nothing here can give an agent one that its manifest does not name."""

from typing import Annotated

from pydantic import AfterValidator

from felix_broker.core import limits
from felix_broker.core.commands import Command, Key
from felix_broker.core.errors import Refused
from felix_broker.core.names import suggest
from felix_broker.core.rules import Answer
from felix_broker.service.hosting.commands import carries
from felix_broker.service.hosting.control import Control


class AboutSkill(Command):
    skill: Annotated[Key, AfterValidator(lambda name: name.strip().lower())]
    """A name, or a glob."""


class Skills:
    def __init__(self, control: Control) -> None:
        self._control = control

    @carries("skills", if_empty={"disabled": []})
    async def skill_list(self, key: str, command: Command) -> Answer:
        return {"disabled": sorted(self._control.skills_off)}

    @carries("skills", founds=True)
    async def skill_disable(self, key: str, command: AboutSkill) -> Answer:
        async with self._control.changing:
            if command.skill not in (off := self._control.skills_off):
                if len(off) >= limits.SKILLS_OFF:
                    raise Refused("too_large", f"At most {limits.SKILLS_OFF:,} names may be switched off. Use a glob.")
                await self._control.write({f"skill_off/{command.skill}": "off"})
        return await self.skill_list(key, command)

    @carries("skills", founds=True)
    async def skill_restore(self, key: str, command: AboutSkill) -> Answer:
        async with self._control.changing:
            if command.skill not in (off := self._control.skills_off):
                hint = suggest(command.skill, off) or " Only a manifest can give an agent a skill."
                raise Refused("not_found", f"{command.skill!r} is not among the names that are switched off.{hint}")
            await self._control.write({f"skill_off/{command.skill}": None})
        return await self.skill_list(key, command)
