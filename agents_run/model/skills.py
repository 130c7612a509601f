"""Reads SKILL.md files. A skill goes to the model whole, front matter included, so nothing in it has to parse."""

from pathlib import Path

from felix_broker.client.paths import expand_user
from felix_broker.core.errors import Refused

SKILL_BYTES = 256 * 1024


class SkillError(ValueError):
    """Says which skill cannot be used, and what to do about it."""


def read_skill(folder: Path, given: str) -> str:
    try:
        path = _file(folder / expand_user(given, "The skill"), given)
        if path.stat().st_size > SKILL_BYTES:
            raise SkillError(f"The skill {given!r} is over {SKILL_BYTES // 1024} KiB. Shorten it.")
        text = path.read_text(encoding="utf-8-sig").strip()
    except Refused as refusal:
        raise SkillError(refusal.message) from None
    except UnicodeDecodeError:
        raise SkillError(f"The skill {given!r} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise SkillError(f"The skill {given!r} cannot be read: {error.strerror}.") from None
    if "\0" in text:
        raise SkillError(f"The skill {given!r} holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
    if not text:
        raise SkillError(f"The skill {given!r} is empty. Write it, or take it out of `skills`.")
    return text


def _file(path: Path, given: str) -> Path:
    if path.is_file():
        return path
    if not path.is_dir():
        raise SkillError(f"The skill {given!r} is no file or folder. Paths start from the manifest's folder.")
    found = [each for each in path.iterdir() if each.name.lower() == "skill.md" and each.is_file()]
    if len(found) != 1:
        raise SkillError(f"The folder {given!r} holds {len(found) or 'no'} SKILL.md files. Name the file to use.")
    return found[0]
