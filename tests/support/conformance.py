"""Holds real values to their types. Unlike a type checker, it also minds a key that is not declared."""

import types
from typing import Any, Literal, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict

from felix_broker.client.answers import Fields


def problems(value, hint, where="it"):
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return []
    if origin in (Union, types.UnionType):
        return min((problems(value, each, where) for each in arguments), key=len)
    if origin is Literal:
        return [] if value in arguments else [f"{where} is {value!r}, not one of {arguments}"]
    if is_typeddict(hint) and type(value) is dict:
        hints = get_type_hints(hint)
        found = [f"{where} lacks {key!r}" for key in hint.__required_keys__ - value.keys()]
        found += [f"{where} has the undeclared {key!r}" for key in value.keys() - hints.keys()]
        return found + _all((value[key], hints[key], f"{where}[{key!r}]") for key in value.keys() & hints.keys())
    if is_typeddict(hint) or not isinstance(value, origin or hint) or (hint is int and isinstance(value, bool)):
        return [f"{where} is {value!r}, not {hint}"]
    if isinstance(value, Fields):
        properties = {name: each.fget for name, each in vars(hint).items() if isinstance(each, property)}
        hints = {name: get_type_hints(get)["return"] for name, get in properties.items()} | get_type_hints(hint)
        return _all((getattr(value, name), each, f"{where}.{name}") for name, each in hints.items())
    if origin is dict:
        return _all((each, kind, where) for pair in value.items() for each, kind in zip(pair, arguments, strict=True))
    return _all((each, arguments[0], f"{where}[]") for each in value) if origin else []


def _all(checks):
    return [problem for check in checks for problem in problems(*check)]
