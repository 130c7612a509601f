"""A case: an input for a swarm, and what must be true of its run."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue

from felix_broker.core import limits
from felix_broker.core.commands import AnyCase, Command, Count, Key, Line, OneOrMany
from felix_broker.core.names import check_size

TOLD_TO_THE_SWARM = {"id", "input", "history", "instructions"}

_ID_BYTES = 200
_ITEMS = 200


def _check_filled(text: str) -> str:
    if not text.strip():
        raise ValueError("it must not be empty")
    return text


Filled = Annotated[str, AfterValidator(_check_filled)]
Texts = Annotated[list[Filled], Field(max_length=_ITEMS), OneOrMany]
Tools = Annotated[list[Line], Field(max_length=_ITEMS), OneOrMany]


class Message(Command):
    role: Annotated[Literal["user", "assistant"], AnyCase]
    text: str


class Case(Command):
    id: Annotated[Key, AfterValidator(lambda text: check_size(text.strip(), _ID_BYTES))]
    input: Filled
    history: list[Message] = Field(default_factory=list)
    instructions: str = ""
    output_schema: dict[str, JsonValue] | None = None
    approve: Tools = Field(default_factory=list)
    must_include: Texts = Field(default_factory=list)
    must_not_include: Texts = Field(default_factory=list)
    max_tool_calls: Count | None = None
    forbidden_tools: Tools = Field(default_factory=list)
    required_tool_sequence: Tools = Field(default_factory=list)
    check: str = ""
    criteria: str = ""
    expected: str = ""

    @property
    def is_judged(self) -> bool:
        return bool(self.criteria.strip() or self.expected.strip())


def _check_distinct(cases: list[Case]) -> list[Case]:
    seen = set[str]()
    for case in cases:
        if case.id.casefold() in seen:
            raise ValueError(f"two cases have the id {case.id!r}. Give one another")
        seen.add(case.id.casefold())
    return cases


class Dataset(Command):
    cases: Annotated[list[Case], Field(min_length=1, max_length=limits.CASES), AfterValidator(_check_distinct)]
