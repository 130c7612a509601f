"""The calls that a task has made, in all its attempts. What follows from them is thus the same after a resume."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from felix_broker.client.dicts import ToolStep


class Made(NamedTuple):
    tool: str
    code: str | None
    meta: Mapping[str, Any]


@dataclass
class Trail:
    calls: list[Made]
    from_outside: Collection[str]
    """The tools whose results nobody here wrote."""
    began_untrusted: bool = False

    @classmethod
    def of(cls, steps: Iterable[ToolStep], from_outside: Collection[str]) -> "Trail":
        return cls([Made(each["tool"], each.get("code"), each.get("meta") or {}) for each in steps], from_outside)

    @property
    def succeeded(self) -> list[Made]:
        return [each for each in self.calls if not each.code]

    @property
    def made(self) -> list[Made]:
        """A call that failed counts too, unless it was never made: an error can quote a page."""
        return [each for each in self.calls if each.code not in ("permission_denied", "user_aborted")]

    @property
    def has_read_untrusted(self) -> bool:
        """By its own calls. The broker also knows what it was passed by other tasks."""
        made = self.made
        return self.began_untrusted or any(each.tool in self.from_outside or "untrusted" in each.meta for each in made)
