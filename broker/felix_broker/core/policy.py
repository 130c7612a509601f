"""What a policy bundle may say. A manifest has `guardrails` and `after_untrusted` of the same shape."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    field_validator,
    model_validator,
)

from felix_broker.core.commands import MAX_SAFE_INTEGER, AnyCase, InlineText, Key, Line, Name, OneOrMany

BUNDLE_BYTES = 128 * 1024
"""Once it is signed."""
TRUSTED_KEYS = 32
GUARDRAILS = 64
GLOBS = 256
PATTERN_CHARS = 2_000
PATTERN_REPEATS = 100_000

Stage = Literal["input", "tool_call", "tool_result", "output"]
Personal = Literal["email", "phone", "card", "iban", "ssn", "ip", "mac"]
Globs = Annotated[list[Annotated[Key, AnyCase]], Field(max_length=GLOBS), OneOrMany]
Positive = Annotated[int, Field(ge=1, le=MAX_SAFE_INTEGER)]

_KINDS = ("pattern", "pii", "function", "judge")


def _check_pattern(pattern: str) -> str:
    import regex

    if re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", pattern):
        raise ValueError(r"it holds a control character, as YAML makes of \b in double quotes. Use single quotes")
    # The library writes out the least count of each repeat when it compiles, so nested ones multiply.
    counts = [int(each) for each in re.findall(r"\{\s*(\d+)", pattern)]
    of_groups = [max(int(each), 1) for each in re.findall(r"[)}]\s*\{\s*(\d+)", pattern)]
    if max(counts, default=1) * math.prod(of_groups) > PATTERN_REPEATS:
        raise ValueError(f"its counted repeats multiply to over {PATTERN_REPEATS:,}. Use + or *")
    try:
        compiled = regex.compile(pattern)
    except (regex.error, RecursionError, OverflowError) as error:
        raise ValueError(f"it is not a regular expression: {error}") from None
    if compiled.fullmatch("", timeout=1):
        raise ValueError("it matches the empty text. Use + in place of *")
    return pattern


def named_judge(value: Any) -> Any:
    return {"model": value} if isinstance(value, str) else value


class _Part(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )


class GuardJudge(_Part):
    """A model that judges texts. Its fields are as an agent's."""

    model: Line
    base_url: Annotated[str, Field(pattern=r"^(?i:https?)://[^/@\s]+(/|$)")] | None = None
    api: Literal["responses", "chat"] | None = None
    api_key_env: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    settings: dict[str, JsonValue] = Field(default_factory=dict)


class Guardrail(_Part):
    """One check, by exactly one of `pattern`, `pii`, `function` and `judge`."""

    name: Name | None = None
    """For the log and for errors. By default the kind of check."""
    on: Annotated[list[Annotated[Stage, AnyCase]], Field(min_length=1), OneOrMany] = ["input", "tool_call", "output"]
    action: Literal["block", "mask", "ask"] = "block"
    pattern: Annotated[str, Field(max_length=PATTERN_CHARS), AfterValidator(_check_pattern)] | None = None
    """A regular expression. Begin it with `(?i)` to ignore letter case."""
    pii: Annotated[list[Annotated[Personal, AnyCase]], OneOrMany] = Field(default_factory=list)
    """Kinds of personal data."""
    function: Line | None = None
    """`file.py:name`, `module:name`, or the name of a plugin's guard. A bundle takes only the last."""
    judge: Annotated[
        GuardJudge | None, BeforeValidator(named_judge, json_schema_input_type=GuardJudge | str | None)
    ] = None
    criteria: InlineText = ""
    """What the judge is to hold a text to."""
    tools: Globs = ["*"]
    """Globs on the names of the tools whose calls and results it checks."""
    agents: Globs = ["*"]
    """Globs on the entries of `agents` that it checks."""
    seconds: Annotated[float, Field(gt=0, le=600)] | None = None
    """After this it has failed, and blocks. By default 60 for a judge, 10 for a function, and otherwise 5."""
    message: Line | None = None
    """What a caller or a model is told of a block."""

    @model_validator(mode="after")
    def _is_one_check(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in _KINDS) != 1:
            raise ValueError("give exactly one of `pattern`, `pii`, `function` and `judge`")
        if bool(self.judge) != bool(self.criteria.strip()):
            raise ValueError("`judge` and `criteria` go together")
        if self.tools != ["*"] and not self.is_on_tools:
            raise ValueError("`tools` needs tool_call or tool_result in `on`")
        if not (self.tools and self.agents):
            raise ValueError("with an empty list of `tools` or `agents` it would check nothing")
        return self

    @property
    def label(self) -> str:
        return self.name or next(kind for kind in _KINDS if getattr(self, kind))

    @property
    def is_on_tools(self) -> bool:
        return "tool_call" in self.on or "tool_result" in self.on

    @property
    def patience_s(self) -> float:
        return self.seconds or (60 if self.judge else 10 if self.function else 5)


Guardrails = Annotated[list[Guardrail], Field(max_length=GUARDRAILS)]


class AfterUntrusted(_Part):
    """What holds for a task once it has read text from outside. Each is a list of globs on the names of tools."""

    approve: Globs = Field(default_factory=list)
    deny: Globs = Field(default_factory=list)
    sources: Globs = Field(default_factory=list)
    """Further tools whose results are untrusted, such as a function of yours that reads mail."""


class Ceilings(_Part):
    """The most that an agent's `limits` can be."""

    turns: Positive | None = None
    tool_calls: Positive | None = None
    seconds: Positive | None = None
    tool_seconds: Positive | None = None
    max_tokens: Positive | None = None


class Bundle(_Part):
    serial: Positive
    deny: Globs = Field(default_factory=list)
    approvals: Globs = Field(default_factory=list)
    limits: Ceilings = Field(default_factory=Ceilings)
    guardrails: Guardrails = Field(default_factory=list)
    after_untrusted: AfterUntrusted = Field(default_factory=AfterUntrusted)
    ungoverned: Globs = Field(default_factory=list)
    """The hosts, commands and functions that may work in spite of its tool rules, by entry or by host."""

    @field_validator("guardrails")
    @classmethod
    def _name_no_files(cls, guardrails: list[Guardrail]) -> list[Guardrail]:
        for each in guardrails:
            if each.function and not re.fullmatch(r"[\w-]+", each.function):
                raise ValueError(f"any manifest could supply {each.function!r}. Name an installed plugin's guard")
        return guardrails

    @property
    def has_tool_rules(self) -> bool:
        after, limits = self.after_untrusted, self.limits
        rules = (self.deny, self.approvals, after.approve, after.deny, limits.tool_calls, limits.tool_seconds)
        return any(rules) or any(each.is_on_tools for each in self.guardrails)
