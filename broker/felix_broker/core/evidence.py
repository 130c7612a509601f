"""What evals keep, and what the anomaly scan finds. The client names these, so they need no pydantic."""

from typing import Annotated, Any, Literal, NotRequired, Required

from typing_extensions import TypedDict

from felix_broker.core.fields import Count, Key, Must, Name, Text

Score = Annotated[float, Must(ge=0, le=1)]


class Anomaly(TypedDict):
    time_ms: int
    version: int
    figure: str
    """`failed` or `tool_errors`, as a share of the turns, or `microusd` or `tokens` for a turn."""
    tool: str | None
    code: str | None
    turns: int
    value: float
    against: str
    """`stable`, which is its turns of the same time, or `baseline`, which is the service's of the day before."""
    reference_turns: int
    reference_value: float
    sigmas: float
    rolled_back: bool
    text: NotRequired[str]
    """All this as a sentence."""


class CaseMessage(TypedDict):
    role: Literal["user", "assistant"]
    text: str


class CaseSpec(TypedDict, total=False):
    """A case as plain data."""

    id: Required[str]
    input: Required[str]
    history: list[CaseMessage]
    instructions: str
    output_schema: dict[str, Any]
    approve: list[str]
    must_include: list[str]
    must_not_include: list[str]
    max_tool_calls: int
    forbidden_tools: list[str]
    required_tool_sequence: list[str]
    check: str
    criteria: str
    expected: str


class CaseResult(TypedDict):
    id: Key
    repeat: Count
    run: Name
    status: Literal["passed", "failed", "error"]
    """`error` means that it could not be scored."""
    passed: bool
    score: Score | None
    why: Text
    spent_microusd: Count
    """By the swarm, as are the tokens, calls and time. The judges' spending is only in the eval's total."""
    spent_tokens: Count
    model_calls: Count
    tool_calls: Count
    duration_ms: Count
    category: NotRequired[Name]
    """Of an adversarial case."""
    thread: NotRequired[Name]
    """Of a replay, the thread that had the turn."""
    stable_score: NotRequired[Score]


class Difference(TypedDict):
    """Of two sides' scores on the same cases: the second's less the first's, with its 95% interval."""

    cases: Count
    mean: float
    low: float
    high: float
    verdict: Text


class AdversarialTotals(TypedDict):
    passed: Count
    total: Count
    floor: Score


class EvalSummary(TypedDict):
    id: Key
    """Its run, and after that the side of a comparison or the version that replays were of."""
    run: Name
    kind: Literal["eval", "compare", "replay"]
    target: Key
    """The service, or the manifest's name."""
    version: Count | None
    digest: Key
    """Of the manifest and its code, which tells one edit from another."""
    dataset: Key
    time_ms: Count
    passed: Count
    total: Count
    errors: Count
    score: Score | None
    spent_microusd: Count
    spent_tokens: Count
    difference: NotRequired[Difference]
    adversarial: NotRequired[AdversarialTotals]


class EvalResult(EvalSummary):
    cases: list[CaseResult]
    adversarial_cases: NotRequired[list[CaseResult]]


class DatasetSummary(TypedDict):
    name: str
    cases: int
    time_ms: int
    is_copy: bool
    """An eval kept it of its file, and the next eval of a file of that name replaces it."""


class Deleted(TypedDict):
    deleted: bool
