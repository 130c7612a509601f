"""The types of a record's fields, each with what an import requires of it. The client loads this, so no pydantic."""

import functools
from collections.abc import Callable
from typing import Annotated, Any

from felix_broker.core import globs, limits
from felix_broker.core.names import check_key, check_line, check_name, check_size

MAX_SAFE_INTEGER = 2**53 - 1


class Must:
    """Pydantic's bounds, and checks that give a text's canonical form."""

    def __init__(self, *checks: Callable[[str], str], **bounds: int | str) -> None:
        self._checks, self._bounds = checks, bounds

    def __get_pydantic_core_schema__(self, source: type, handler: Callable[[type], Any]) -> Any:
        from pydantic_core.core_schema import no_info_after_validator_function

        schema = handler(source) | self._bounds
        return no_info_after_validator_function(self._check, schema) if self._checks else schema

    def _check(self, text: str) -> str:
        """A command's `W1` becomes `w1`. A record cannot be changed, so it must say `w1` already."""
        for check in self._checks:
            if check(text) != text:
                raise ValueError(f"{text!r} should be written {check(text)!r}")
        return text


def _check_scope(scope: str) -> str:
    kind, _, name = scope.partition("/")
    if kind not in ("agent", "task", "invite") and scope != "run":
        raise ValueError("it must be `run`, `agent/NAME`, `task/ID` or `invite/ID`")
    return scope if scope == "run" else f"{kind}/{check_key(name) if kind == 'task' else check_name(name)}"


Count = Annotated[int, Must(ge=0, le=MAX_SAFE_INTEGER)]
Size = Annotated[int, Must(ge=0, le=limits.ARTIFACT_BYTES)]
Name = Annotated[str, Must(check_name)]
Key = Annotated[str, Must(check_key)]
Credentials = dict[Annotated[str, Must(pattern=r"^(agent|runtime)$")], Name]
Scope = Annotated[str, Must(_check_scope)]
Pattern = Annotated[Key, Must(globs.check_pattern)]
LeaseKeys = Annotated[list[Annotated[Pattern, Must(globs.tidy)]], Must(max_length=limits.KEYS_PER_LEASE)]
Word = Annotated[str, Must(pattern=r"^[a-z0-9_.]{1,64}$")]
Ref = Annotated[str, Must(pattern=r"^[0-9a-f]{64}$")]
Short = Annotated[str, Must(max_length=limits.LINE_BYTES)]
Preview = Annotated[str, Must(max_length=limits.PREVIEW_CHARS)]
Line = Annotated[str, Must(check_line)]
Text = Annotated[str, Must(functools.partial(check_size, limit_bytes=limits.INLINE_TEXT_BYTES))]


def present(**fields: Any) -> dict[Any, Any]:
    """The fields that have a value. mypy lets a record take these unchecked, so give it only the optional ones."""
    return {name: value for name, value in fields.items() if value is not None}
