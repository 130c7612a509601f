"""Turns the signature of a client's method into the JSON that it takes and gives, so that neither is written twice."""

import inspect
import os
from collections import abc
from collections.abc import Callable
from functools import cache, reduce
from operator import or_
from types import UnionType
from typing import Annotated, Any, NotRequired, Union, Unpack, cast, get_args, get_origin

from pydantic import AfterValidator, BaseModel, ConfigDict, create_model, with_config
from typing_extensions import TypedDict, get_type_hints, is_typeddict

from felix_broker.client.answers import Claim, Fields, Lease, Page, Reservation
from felix_gateway.routing import JsonBody

_IDENTIFIED_BY: dict[type[Fields], dict[str, type]] = {
    Claim: {"task": str, "fence": int},
    Lease: {"fence": int},
    Reservation: {"id": int},
}
_LISTS = (list, abc.Sequence, abc.Iterable, abc.AsyncIterator, Page)


def arguments_of(method: Callable[..., Any], without: abc.Collection[str]) -> type[BaseModel]:
    """Where it takes a claim, the task's id may be sent with a `fence` beside it."""
    hints, fields = get_type_hints(method), dict[str, Any]()
    for name, parameter in inspect.signature(method).parameters.items():
        if get_origin(hints.get(name)) is Unpack:
            fields |= {each: (_json(hint), None) for each, hint in get_type_hints(get_args(hints[name])[0]).items()}
        elif name not in ("self", *without):
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[name] = _json(hints[name]), default
    if Claim in get_args(hints.get("task")):
        fields["fence"] = int | None, None
    return create_model(f"{method.__name__.title().replace('_', '')}Arguments", __base__=JsonBody, **fields)


def answer_of(method: Callable[..., Any]) -> Any:
    return _json(get_type_hints(method)["return"], is_answer=True)


def plain(value: Any) -> Any:
    if isinstance(value, Fields):
        value = vars(value)
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def _json(hint: Any, *, is_answer: bool = False) -> Any:
    origin, inner = get_origin(hint), [_json(each, is_answer=is_answer) for each in get_args(hint) if _is_a_type(each)]
    if origin in (Union, UnionType):
        return reduce(or_, inner)
    if origin in _LISTS:
        return list.__class_getitem__(inner[0])
    if origin is tuple:
        return tuple.__class_getitem__(tuple(inner))
    if origin in (dict, abc.Mapping):
        return dict.__class_getitem__(tuple(inner))
    is_fields = isinstance(hint, type) and issubclass(hint, Fields)
    if is_fields and not is_answer:
        return _reference(hint)
    return _described(hint, is_answer) if is_fields or is_typeddict(hint) else hint


def _is_a_type(hint: Any) -> bool:
    return get_origin(hint) is not os.PathLike


@cache
def _reference(kind: Any) -> Any:
    """What the client was given can be sent back whole."""
    fields: dict[str, Any] = {name: (hint, ...) for name, hint in _IDENTIFIED_BY[kind].items()}
    model = create_model(f"{kind.__name__}Reference", __config__=ConfigDict(extra="ignore"), **fields)
    return Annotated[model, AfterValidator(lambda given: kind(given.model_dump()))]


@cache
def _described(kind: Any, is_answer: bool) -> Any:
    """An unknown key is passed on, for the broker to refuse by name."""
    required = kind.__required_keys__ if is_typeddict(kind) and not is_answer else ()
    hints = {name: _json(hint, is_answer=is_answer) for name, hint in get_type_hints(kind).items()}
    fields = {name: hint if name in required else NotRequired[hint] for name, hint in hints.items()}
    return with_config(extra="allow")(cast("Any", TypedDict)(kind.__name__, fields))
