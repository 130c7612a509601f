"""Every type that a public signature names can be imported from `felix_agents`, and none is a bare dict."""

import dataclasses
import inspect
import subprocess
import sys
from collections import abc
from typing import Any, Literal, TypeVar, get_args, get_origin

import pytest
from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict

import felix_agents
from felix_broker.core import steps, tasks
from tests.compat.declared import _assigned

OURS = ("agents_", "felix_")
FREE_FORM = {"meta", "details", "call", "schema", "output_schema", "arguments", "check", "about"}
"""The names of what holds any JSON data."""
HANDED_OUT = {"Session", "RunningSwarm"}
"""Only the library makes these, so their constructors are not public."""


def is_ours(thing):
    return inspect.isclass(thing) and thing.__module__.startswith(OURS)


def signature(name, function):
    """Each hint with its place, and whether a caller receives it."""
    for parameter, hint in get_type_hints(function).items():
        yield (name, hint, True) if parameter == "return" else (f"{name}.{parameter}", hint, False)


def members(cls, live):
    if is_typeddict(cls):
        hints = get_type_hints(cls)
    elif issubclass(cls, BaseModel):
        hints = {name: field.annotation for name, field in cls.model_fields.items()}
    else:
        # A constructor's assignments have no hints at run time, so a live object says what they hold.
        assigned = [] if dataclasses.is_dataclass(cls) else [name for base in cls.__mro__ for name in _assigned(base)]
        given = get_type_hints(cls.__init__)
        hints = {name: given.get(name) or type(getattr(live.get(cls), name, None)) for name in assigned}
        hints |= get_type_hints(cls)
    yield from ((f"{cls.__name__}.{name}", hint, True) for name, hint in hints.items() if not name.startswith("_"))
    for name in {name for base in cls.__mro__ if is_ours(base) for name in vars(base)}:
        member = inspect.getattr_static(cls, name)
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        public = not name.startswith("_") or (name == "__init__" and cls.__name__ not in HANDED_OUT)
        if public and inspect.isfunction(function) and function.__module__.startswith(OURS):
            yield from signature(f"{cls.__name__}.{name}", function)


def parts(hint):
    yield hint
    inner = hint if isinstance(hint, list) else [hint.__bound__] if isinstance(hint, TypeVar) else get_args(hint)
    for each in () if get_origin(hint) is Literal else inner:
        yield from parts(each)


def is_bare_dict(hint):
    return (get_origin(hint) or hint) in (dict, abc.Mapping) and get_args(hint)[1:] in ((), (Any,), (object,))


def faults(exported, live):
    todo, seen, found = [(name, value, False) for name, value in exported.items()], set(), set()
    while todo:
        place, hint, received = todo.pop()
        if inspect.isfunction(hint):
            todo += signature(place, hint)
        for part in parts(hint):
            if received and is_bare_dict(part) and place.rpartition(".")[2] not in FREE_FORM:
                found.add(f"{place} is a bare dict")
            if is_ours(cls := get_origin(part) or part) and cls not in seen:
                seen.add(cls)
                todo += members(cls, live)
                if exported.get(cls.__name__) is not cls:
                    found.add(f"{cls.__name__} is not exported")
    return found


@pytest.fixture
async def live(run):
    return {type(each): each for each in (run.operator, run.admin)}


def public(*, without=()):
    return {name: getattr(felix_agents, name) for name in felix_agents.__all__ if name not in without}


async def test_every_type_is_exported_and_nothing_gives_a_bare_dict(live):
    assert faults(public(), live) == set()


async def test_the_walk_finds_a_type_however_it_is_reached(live):
    hidden = ["Admin", "Identity", "Page", "PreviousAttempt", "Session", "Price", "Teammate", "ToolCallFacts"]

    assert faults(public(without=hidden), live) == {f"{name} is not exported" for name in hidden}


def test_the_walk_finds_a_bare_dict_inside_another_type():
    def listing() -> abc.AsyncIterator[list[dict[str, Any]]]: ...

    assert faults({"listing": listing}, {}) == {"listing is a bare dict"}


@pytest.mark.parametrize(
    ("typed", "command", "filled_in"),
    [
        ("TaskSpec", tasks.TaskSpec, "body_ref"),
        (
            "ModelCallFacts",
            steps.LogModelCall,
            "reservation model prompt prompt_ref response response_ref thinking thinking_ref",
        ),
        ("ToolCallFacts", steps.LogToolCall, "tool arguments arguments_ref result result_ref"),
    ],
)
def test_an_argument_has_the_keys_that_the_broker_takes(typed, command, filled_in):
    assert get_type_hints(getattr(felix_agents, typed)).keys() == command.model_fields.keys() - {*filled_in.split()}


@pytest.mark.parametrize(
    ("names", "spared"),
    [
        ("Claim, Refused, Worker, connect", ("pydantic", "felix_broker.core.records")),
        ("LogRecord, TaskSpec", "pydantic"),
    ],
)
def test_a_worker_loads_no_more_than_it_needs(names, spared):
    program = f"from felix_agents import {names}; import sys; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert "felix_broker.client.agent" in loaded
    assert [name for name in loaded if name.startswith(spared)] == []


def test_what_is_not_exported_cannot_be_imported():
    with pytest.raises(ImportError, match="Fields"):
        from felix_agents import Fields  # noqa: F401
