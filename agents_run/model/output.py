"""Decides whether a model's last message will do as a task's result, and tells the model if it will not."""

import json
import re
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.validators import validator_for
from pydantic_ai.messages import ModelResponse
from referencing import Registry
from referencing.exceptions import Unresolvable

from agents_run.model.transcript import text_of
from agents_run.worker.attempts import AttemptError

CUT_SHORT = "Your reply was cut off before its end, at limits.max_tokens. Give the whole answer again, more briefly."
UNUSABLE = "The model gave no usable answer."

_HOPELESS = {
    "length": "It reached limits.max_tokens before it had said anything. Raise that limit.",
    "content_filter": "The provider's content filter withheld its reply.",
}
_FENCED = re.compile(r"^```(?:json)?[ \t\r]*\n(.*?)^```", re.DOTALL | re.IGNORECASE | re.MULTILINE)
_PROBLEMS_SHOWN = 5
_PROBLEM_CHARS = 300


class OutputCheck:
    def __init__(self, schema: Any) -> None:
        self._validator = None
        if schema is None:
            return
        kind = validator_for(schema, Draft202012Validator) if isinstance(schema, dict) else Draft202012Validator
        try:
            kind.check_schema(schema)
        except SchemaError as error:
            raise AttemptError(f"The task's output_schema is not a JSON Schema: {error.message}.") from None
        # With an empty registry, a `$ref` in a task's schema fetches nothing.
        self._validator = kind(schema, registry=Registry())

    def answer_in(self, reply: ModelResponse) -> str:
        """Raises `ValueError` with what to tell the model, or `AttemptError` where asking again would not help."""
        if not (text := text_of(reply)):
            if reply.finish_reason in _HOPELESS:
                raise AttemptError(f"{UNUSABLE} {_HOPELESS[reply.finish_reason]}")
            raise ValueError("Your reply was empty. Give your answer as text, or call a tool.")
        if reply.finish_reason == "length":
            raise ValueError(CUT_SHORT)
        try:
            return self.fitted(text)
        except ValueError as error:
            raise ValueError(f"{error} Reply with the corrected JSON alone.") from None

    def fitted(self, text: str) -> str:
        """Without any fence around it. Raises `ValueError` with what is wrong."""
        if self._validator is None:
            return text
        blocks = _FENCED.findall(text)
        text = (blocks[0] if len(blocks) == 1 else text).strip()
        try:
            value = json.loads(text, parse_constant=_refuse_constant)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"That is not JSON: {error}.") from None
        try:
            errors = list(islice(self._validator.iter_errors(value), _PROBLEMS_SHOWN))
        except Unresolvable as error:
            raise AttemptError(f"The task's output_schema refers to {error.ref!r}, which is not in it.") from None
        except RecursionError:
            raise AttemptError("The task's output_schema refers to itself without end.") from None
        if errors:
            problems = "; ".join(f"{each.json_path}: {each.message[-_PROBLEM_CHARS:]}" for each in errors)
            raise ValueError(f"That does not fit the schema: {problems}.")
        return text


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")
