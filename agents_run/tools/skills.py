"""An agent's skills as tools: for those that its prompt only names, and for the files that come with a skill."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from agents_run.manifest.skills import SKILL_BYTES, Skill, are_on_demand
from agents_run.tools.tool import Call, Tool, ToolError, typed_tool
from agents_run.tools.trail import Trail
from felix_broker import words
from felix_broker.client.agent import Agent
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.names import suggest
from felix_mcp.arguments import Arguments

NAMES = ("list_skills", "activate_skill", "deactivate_skill", "read_skill_file")

_FILES_LISTED = 100
_SKILLS_FOUND = 10


class _List(Arguments):
    """List your skills, or with `query` those that fit it best."""

    query: str | None = None


class _Activate(Arguments):
    """Add a skill's whole instructions to your own, until you deactivate it."""

    name: str


class _Deactivate(Arguments):
    """Take a skill's instructions out again, once you no longer need them."""

    name: str


class _Read(Arguments):
    """Read a file that comes with the skill `name`, by its path in the skill's folder."""

    name: str
    path: str


def other_files(skill: Skill) -> list[str]:
    def walk(top: Path) -> Iterator[str]:
        for folder, folders, files in os.walk(top):
            folders[:] = sorted(name for name in folders if not name.startswith((".", "__pycache__", "node_modules")))
            paths = (Path(folder, name) for name in sorted(files) if not name.startswith("."))
            yield from (path.relative_to(top).as_posix() for path in paths if path != skill.file)

    return list(islice(walk(skill.folder), _FILES_LISTED)) if skill.folder else []


class SkillTools:
    """For one attempt. Which skills are active follows from the task's calls."""

    def __init__(self, skills: Sequence[Skill], agent: Agent, trail: Trail) -> None:
        self._skills = {each.name.lower(): each for each in skills}
        self._agent, self._trail = agent, trail
        self._texts: dict[str, str] = {}
        """By ref."""

    def tools(self) -> list[Tool]:
        skills, tools = list(self._skills.values()), []
        if are_on_demand(skills):
            tools.append(typed_tool("list_skills", _List, self._list, repeatable=True))
            tools.append(typed_tool("activate_skill", _Activate, self._activate, repeatable=True))
            tools.append(typed_tool("deactivate_skill", _Deactivate, self._deactivate, repeatable=True))
        if any(map(other_files, skills)):
            tools.append(typed_tool("read_skill_file", _Read, self._read, repeatable=True))
        return tools

    async def active(self) -> list[tuple[Skill, str]]:
        """Each with its text as it was when it was activated."""
        refs = self._active()
        for ref in filter(None, set(refs.values()) - self._texts.keys()):
            self._texts[ref] = await self._agent.artifact_get(ref)
        return [(self._skills[name], self._texts.get(ref, self._skills[name].text)) for name, ref in refs.items()]

    def _active(self) -> dict[str, str]:
        refs: dict[str, str] = {}
        for made in self._trail.succeeded:
            if (name := made.meta.get("skill")) in self._skills and made.tool == "activate_skill":
                refs[name] = made.meta.get("text", "")
            elif name and made.tool == "deactivate_skill":
                refs.pop(name, None)
        return refs

    def _find(self, name: str) -> Skill:
        if (skill := self._skills.get(name.strip().lower())) is None:
            raise ToolError("invalid_arguments", f"name: you have no skill {name[:64]!r}.{suggest(name, self._skills)}")
        return skill

    async def _list(self, asked: _List, _: Call) -> str:
        skills, active = list(self._skills.values()), self._active()
        if asked.query:
            texts = [Counter(words.terms(f"{each.name} {each.description}")) for each in skills]
            skills = [skills[index] for index in words.best(words.query_terms(asked.query), texts)[:_SKILLS_FOUND]]
        lines = [f"- {each.name}{' (active)' * (each.name.lower() in active)}: {each.description}" for each in skills]
        return "\n".join(lines) or "None fits. Leave `query` out to list them all."

    async def _activate(self, asked: _Activate, call: Call) -> str:
        skill = self._find(asked.name)
        others = [self._skills[name] for name in self._active() if name != skill.name.lower()]
        if sum(len(each.text) for each in [*others, skill]) > SKILL_BYTES:
            names = ", ".join(each.name for each in others)
            raise ToolError("rate_limited", f"That would be too much at once. Deactivate some of these: {names}.")
        call.meta["skill"] = skill.name.lower()
        # On the log, so that a replay and a resume have the same words. Without that grant, the file stands in.
        with suppress(Refused):
            call.meta["text"] = await self._agent.artifact_put(skill.text)
        return f"{skill.name} is active. Its instructions are now among your own."

    async def _deactivate(self, asked: _Deactivate, call: Call) -> str:
        call.meta["skill"] = (skill := self._find(asked.name)).name.lower()
        return f"{skill.name} is not active."

    async def _read(self, asked: _Read, _: Call) -> str:
        skill = self._find(asked.name)
        try:
            top = (skill.folder or skill.file).resolve()
            path = (top / asked.path).resolve()
            if not path.is_relative_to(top) or any(part.startswith(".") for part in path.relative_to(top).parts):
                raise ToolError("permission_denied", f"{asked.path[:200]!r} is not one of the files of {skill.name}.")
            if not path.is_file():
                known = ", ".join(other_files(skill)) or "none"
                raise ToolError("invalid_arguments", f"path: there is no such file. Those of {skill.name}: {known}.")
            if path.stat().st_size > limits.MIB:
                raise ToolError("invalid_arguments", "path: this file is over 1 MiB.")
            return path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise ToolError("invalid_arguments", "path: this file is not UTF-8 text.") from None
        except (OSError, ValueError) as error:
            raise ToolError("invalid_arguments", f"path: it cannot be read: {error}.") from None
