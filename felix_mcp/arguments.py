"""Argument types that take what a model meant, and schemas that cost it few tokens.

Only the shape is checked here. Ranges, names and sizes are the broker's to judge.
"""

import json
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from felix_broker.core.commands import Command

_MEANT_AS_JSON = re.compile(r'\s*(\[\s*["{]|\{\s*")')
_KEPT_IN_SCHEMAS = ("type", "enum", "description", "required")


class Arguments(Command):
    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, given: Any) -> Any:
        """Models fill in arguments that they do not mean to give, with null or an empty string."""
        if not isinstance(given, dict):
            return given
        optional = {name for name, field in cls.model_fields.items() if not field.is_required()}
        return {name: value for name, value in given.items() if name not in optional or value not in (None, "")}


def _decoded(value: Any) -> Any:
    """A list or an object that came as a JSON string. Any other string, such as `[draft] intro`, is left alone."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        if _MEANT_AS_JSON.match(value):
            raise ValueError(f"it starts like JSON but is not valid: {error}") from None
        return value


def _as_list(value: Any) -> Any:
    value = _decoded(value)
    return [value] if isinstance(value, str | int | dict) else value


def _as_text(value: Any) -> Any:
    """Some hosts decode a string that holds JSON before they pass it on."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list | bool) else value


def one_of(*choices: str) -> Any:
    return Field(json_schema_extra={"enum": list(choices)})


AsList = BeforeValidator(_as_list)
Strings = Annotated[list[str], AsList]
Text = Annotated[str, BeforeValidator(_as_text)]
Object = Annotated[dict[str, Any], BeforeValidator(_decoded)]
Position = Annotated[int, Field(ge=0)]
Seconds = Annotated[float, Field(ge=0)]
"""For a wait that follows a write, where the broker's refusal would come too late."""


def lean_schema(model: type[Arguments]) -> dict[str, Any]:
    """With no references, unions, titles or defaults, which some hosts refuse and others drop."""
    full = model.model_json_schema()

    def lean(node: dict[str, Any]) -> dict[str, Any]:
        if "$ref" in node:
            node = full["$defs"][node["$ref"].rpartition("/")[2]] | node
        if "anyOf" in node:
            node = node["anyOf"][0] | node
        kept = {key: node[key] for key in _KEPT_IN_SCHEMAS if key in node}
        if "items" in node:
            kept["items"] = lean(node["items"])
        if "properties" in node:
            kept["properties"] = {name: lean(each) for name, each in node["properties"].items()}
        return kept

    return lean(full)
