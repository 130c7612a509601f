"""Finds and reads SKILL.md files. A skill goes to the model whole, so nothing in it has to parse."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import chain, count
from pathlib import Path

import yaml

from felix_broker.client.paths import expand_user
from felix_broker.core.errors import Refused
from felix_broker.core.wording import excerpt

SKILL_BYTES = 256 * 1024
SKILLS_PER_FOLDER = 1_000
INLINE_CHARS = 24_000
"""If an agent's skills have more together, its prompt only names them."""

_DEPTH = 3
_NAME_CHARS, _DESCRIPTION_CHARS = 64, 1_024
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_FIELD = re.compile(r"^(\w+):(.*(?:\n[ \t]+.*)*)", re.MULTILINE)


class SkillError(ValueError):
    """Says which skill cannot be used, and what to do about it."""


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    text: str
    file: Path
    folder: Path | None
    """Where its other files are, if it has a folder to itself."""


def read_skills(folder: Path, workspace: Path, given: Iterable[str], switched_off: Sequence[str] = ()) -> list[Skill]:
    """`folder` is the manifest's. `switched_off` has globs on names."""
    skills: dict[str, Skill] = {}
    for file in dict.fromkeys(file for each in given for file in _skill_files(folder, each)):
        text, label = _read(file, folder), file.parent.name if _is_skill_file(file) else file.stem
        name, description = _front_matter(text)
        name = excerpt(name or label, _NAME_CHARS)
        if not any(fnmatchcase(each.lower(), glob) for each in (name, label) for glob in switched_off):
            numbered = (f"{name}-{number}" for number in count(2))
            name = next(each for each in chain([name], numbered) if each.lower() not in skills)
            skills[name.lower()] = Skill(name, description, text, file, _own_folder(file, folder, workspace))
    return list(skills.values())


def are_on_demand(skills: Sequence[Skill]) -> bool:
    return sum(len(each.text) for each in skills) > INLINE_CHARS


def skill_paths(folder: Path, workspace: Path, given: str) -> list[Path]:
    """The files and folders that hold what `given` names, and nothing else of the user's."""
    named = folder / expand_user(given)
    try:
        files = _skill_files(folder, given)
    except SkillError:
        return [named]
    # A folder of skills counts whole, or an agent could put a new one in it for the next run.
    whole = [named] if named.is_dir() and not _holds(named, folder, workspace) else []
    each = [_own_folder(file, folder, workspace) or file for file in files]
    return [*whole, *(path for path in each if not (whole and path.resolve().is_relative_to(named.resolve())))]


def _skill_files(folder: Path, given: str) -> list[Path]:
    """`given` is a file, a skill's folder, or a folder of those."""
    try:
        path = folder / expand_user(given, "The skill")
        if not path.is_file() and not path.is_dir():
            raise SkillError(f"The skill {given!r} is no file or folder. Paths start from the manifest's folder.")
        found = [path] if path.is_file() else _within(path, _DEPTH)
    except Refused as refusal:
        raise SkillError(refusal.message) from None
    except OSError as error:
        raise SkillError(f"The skill {given!r} cannot be read: {error.strerror}.") from None
    if not found:
        raise SkillError(f"The folder {given!r} holds no SKILL.md, nor do the folders in it. Name the file to use.")
    if len(found) > SKILLS_PER_FOLDER:
        raise SkillError(f"The folder {given!r} holds more than {SKILLS_PER_FOLDER:,} skills. Name a smaller one.")
    return found


def _own_folder(file: Path, *others: Path) -> Path | None:
    """A folder that also holds the manifest or the workspace is no skill's."""
    return file.parent if _is_skill_file(file) and not _holds(file.parent, *others) else None


def _holds(folder: Path, *others: Path) -> bool:
    return any(each.resolve().is_relative_to(folder.resolve()) for each in others)


def _is_skill_file(path: Path) -> bool:
    return path.name.lower() == "skill.md"


def _within(folder: Path, depth: int) -> list[Path]:
    entries = sorted(each for each in folder.iterdir() if not each.name.startswith(".") and each.name != "node_modules")
    if len(own := [each for each in entries if _is_skill_file(each) and each.is_file()]) > 1:
        raise SkillError(f"The folder {folder.name!r} holds {len(own)} SKILL.md files. Name the file to use.")
    return own or [file for each in entries if depth and each.is_dir() for file in _within(each, depth - 1)]


def _read(file: Path, folder: Path) -> str:
    shown = repr(str(file.relative_to(folder) if file.is_relative_to(folder) else file))
    try:
        if file.stat().st_size > SKILL_BYTES:
            raise SkillError(f"The skill {shown} is over {SKILL_BYTES // 1024} KiB. Shorten it.")
        text = file.read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise SkillError(f"The skill {shown} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SkillError(f"The skill {shown} cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise SkillError(f"The skill {shown} holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
    if not text:
        raise SkillError(f"The skill {shown} is empty. Write it, or take it out of `skills`.")
    return text


def _front_matter(text: str) -> tuple[str, str]:
    """Its name and description. Without a description, its first lines stand in."""
    found = _FRONT_MATTER.match(text)
    fields = {key.lower(): value for key, value in _FIELD.findall(found[1])} if found else {}
    name, description = (_scalar(fields.get(key, "")[: 4 * _DESCRIPTION_CHARS]) for key in ("name", "description"))
    body = text[found.end() if found else 0 :].lstrip("# \n")
    return name, excerpt(description, _DESCRIPTION_CHARS) or excerpt(body[:_DESCRIPTION_CHARS], 200)


@lru_cache(maxsize=4_096)
def _scalar(value: str) -> str:
    """Descriptions often have a colon that YAML would refuse, so only a quoted or folded one is read as YAML."""
    if value.strip().startswith(("'", '"', ">", "|")):
        with suppress(yaml.YAMLError):
            return str(yaml.safe_load(f"value:{value}")["value"])
    return value.strip()
