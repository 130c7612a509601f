"""Checks a record against its declaration, for a log that this broker did not write. Folds take fields on trust."""

import functools
from typing import Any, NotRequired, get_args, get_origin

from pydantic import BaseModel, ConfigDict, JsonValue, ValidationError, create_model
from typing_extensions import ReadOnly

from felix_broker.core.commands import Meta
from felix_broker.core.fields import Word
from felix_broker.core.records import STAMPS, Common, LogRecord
from felix_broker.core.rules import Record

DECLARED = {kind: each for each in get_args(LogRecord) for kind in get_args(each.__annotations__["kind"])}
TEXT_REFS = sorted({name for each in DECLARED.values() for name in each.__annotations__ if name.endswith("_ref")})
_QUALIFIERS: tuple[object, ...] = (NotRequired, ReadOnly)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True, allow_inf_nan=False)
    __pydantic_extra__: dict[str, JsonValue]
    kind: Word


def check_record(record: Record) -> None:
    """Raises `ValueError`, naming the field. Unknown kinds and fields pass if they are JSON data."""
    kind = record.get("kind")
    try:
        _model(DECLARED.get(kind, Common) if isinstance(kind, str) else Common).model_validate(record)
    except ValidationError as error:
        problem = error.errors(include_url=False, include_input=False)[0]
        field = str(problem["loc"][0])[:64] if problem["loc"] else "the record"
        raise ValueError(f"{field}: {problem.get('ctx', {}).get('error', problem['msg'])}") from None


@functools.cache
def _model(declared: Any) -> type[_Strict]:
    fields: dict[str, Any] = {}
    for name, hint in declared.__annotations__.items():
        bare = get_args(hint)[0] if get_origin(hint) in _QUALIFIERS else hint
        required = name in STAMPS or name in declared.__required_keys__
        # Only pydantic has a type for any JSON data.
        fields[name] = (Meta if name == "meta" else bare, ... if required else None)
    return create_model("Record", __base__=_Strict, **fields)
