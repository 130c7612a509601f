"""What a resume changes, for the person who resumes: an edit that they did not make must not pass unseen."""

import json
from collections.abc import Iterator
from typing import Any

from agents_run.manifest.schema import Manifest

_WORDS_ONLY = ("prompt", "description")


def changes(earlier: Manifest, manifest: Manifest) -> list[str]:
    return list(_differences("", earlier.model_dump(mode="json"), manifest.model_dump(mode="json")))


def _differences(field: str, before: Any, after: Any) -> Iterator[str]:
    if before == after:
        return
    if isinstance(before or {}, dict) and isinstance(after or {}, dict) and dict in (type(before), type(after)):
        before, after = before or {}, after or {}
        for name in before | after:
            yield from _differences(f"{field}.{name}".lstrip("."), before.get(name), after.get(name))
    elif field.rpartition(".")[2] in _WORDS_ONLY:
        yield f"{field} is reworded"
    else:
        yield f"{field}: {_shown(before)} -> {_shown(after)}"


def _shown(value: Any) -> str:
    if value is None:
        return "not set"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
