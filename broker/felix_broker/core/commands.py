"""The types of a command's arguments, and how bad ones become a refusal that names the field."""

import json
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, ValidationError
from pydantic_core import ErrorDetails

from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_broker.core.fields import MAX_SAFE_INTEGER as MAX_SAFE_INTEGER
from felix_broker.core.fields import present
from felix_broker.core.names import TooLargeError, check_key, check_line, check_name, check_size, suggest
from felix_broker.core.records import LogRecord


class Command(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)

    def resource(self) -> str | None:
        """What the command is aimed at, for the record of its refusal."""
        return None


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _check_integer(digits: str) -> None:
    if abs(int(digits)) > MAX_SAFE_INTEGER:
        raise ValueError(f"{digits} is too large for JSON readers; put it in a string")


def _check_meta(meta: dict[str, JsonValue]) -> dict[str, JsonValue]:
    text = json.dumps(meta, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    json.loads(check_size(text, limits.META_BYTES), parse_int=_check_integer)
    return meta


Name = Annotated[str, AfterValidator(check_name)]
Key = Annotated[str, AfterValidator(check_key)]
Line = Annotated[str, AfterValidator(check_line)]
Meta = Annotated[dict[str, JsonValue], AfterValidator(_check_meta)]
Count = Annotated[int, Field(ge=0, le=MAX_SAFE_INTEGER)]
WaitSeconds = Annotated[float, Field(ge=0, le=limits.WAIT_S)]
Timeout = Annotated[float, Field(ge=0.001, le=limits.TIMEOUT_S)]
Ref = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
InlineText = Annotated[str, AfterValidator(lambda text: check_size(text, limits.INLINE_TEXT_BYTES))]
OneOrMany = BeforeValidator(_as_list)
AnyCase = BeforeValidator(_lower)


class WaitingCommand(Command):
    wait_s: WaitSeconds = 0


class WithBudget(Command):
    budget_microusd: Count | None = None
    budget_tokens: Count | None = None

    def budget_records(self, scope: str) -> list[LogRecord]:
        limit = present(microusd=self.budget_microusd, tokens=self.budget_tokens)
        return [{"kind": "budget_set", "scope": scope, **limit}] if limit else []


C = TypeVar("C", bound=Command)


def parse(model: type[C], arguments: Any) -> C:
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)
    # A misspelt field also shows as a missing one, and the misspelling is the better clue.
    problem = next((each for each in problems if each["type"] == "extra_forbidden"), problems[0])
    raise _refusal(model, problem)


def _refusal(model: type[Command], problem: ErrorDetails) -> Refused:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:64]}" for part in problem["loc"][:6])
    field = path.lstrip(".") or "arguments"
    context = problem.get("ctx", {})
    code, reason = "invalid", problem["msg"]
    if problem["type"] == "extra_forbidden":
        fields = (
            f" The fields are {', '.join(model.model_fields)}."
            if len(problem["loc"]) == 1 and model.model_fields
            else ""
        )
        reason = f"there is no such field.{suggest(str(problem['loc'][-1]), _field_names(model)) or fields}"
    elif problem["type"] == "too_long":
        code, reason = "too_large", f"it may have at most {context['max_length']:,} items"
    elif problem["type"] in ("model_type", "dict_type"):
        reason = "it must be an object with named fields"
    elif "error" in context:
        code = "too_large" if isinstance(context["error"], TooLargeError) else "invalid"
        reason = str(context["error"])
    return Refused(code, f"{field}: {reason}{'' if reason.endswith(('.', '?')) else '.'}", {"field": field})


def _field_names(kind: Any) -> list[str]:
    """Those of a command, and of the commands nested in it."""
    names, inner = [], list(get_args(kind))
    if isinstance(kind, type) and issubclass(kind, Command):
        names, inner = list(kind.model_fields), [field.annotation for field in kind.model_fields.values()]
    return names + [name for each in inner for name in _field_names(each)]
