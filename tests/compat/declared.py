"""The parts of the surface that can be read from the code."""

import dis
import inspect

import click

import felix_agents
from agents_run.cli import main as agents_run
from agents_run.manifest.schema import Manifest
from agents_run.patterns.registry import find_pattern
from agents_tool.cli import main as agents_tool
from felix_broker.client.admin import Admin
from felix_broker.client.answers import Page
from felix_broker.wire.tokens import Identity
from felix_mcp.cli import main as felix_mcp
from tests.compat.surface import fields, word

# Nobody imports these, but the public names hand them out.
HANDED_OUT = (Admin, Identity, Page)
PATTERNS = ("react", "deep", "plan_execute", "parallel", "router", "reflect", "groupchat")
_PACKAGES = ("agents_run", "felix_broker", "felix_agents")


def python():
    surface = {"felix_agents": sorted(felix_agents.__all__)}
    public = {name: getattr(felix_agents, name) for name in felix_agents.__all__}
    for name, value in (public | {each.__name__: each for each in HANDED_OUT}).items():
        if inspect.isfunction(value):
            surface[f"{name}()"] = signature(value)
        elif inspect.isclass(value):
            surface |= members(name, value)
    return surface


def members(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith(_PACKAGES)]
    attributes = {each for base in ours for each in [*vars(base), *inspect.get_annotations(base), *_assigned(base)]}
    surface = {name: []}
    if inspect.isfunction(cls.__init__) and cls not in HANDED_OUT:
        surface[f"{name}()"] = signature(cls.__init__, method=True)
    for each in sorted(each for each in attributes if not each.startswith("_")):
        if inspect.isfunction(function := inspect.getattr_static(cls, each, None)):
            surface[f"{name}.{each}()"] = signature(function, method=True)
        else:
            surface[name].append(each)
    return surface


def _assigned(cls):
    """The attributes that the constructor sets."""
    constructor = vars(cls).get("__init__")
    steps = dis.get_instructions(constructor) if inspect.isfunction(constructor) else []
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


def signature(function, *, method=False):
    words = [f"({_kind(function)})"]
    for position, each in enumerate(list(inspect.signature(function).parameters.values())[method:], start=1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            words.append(word("*", position=position) if each.kind == each.VAR_POSITIONAL else "**")
        else:
            name = "" if each.kind == each.POSITIONAL_ONLY else each.name
            place = None if each.kind == each.KEYWORD_ONLY else position
            words.append(word(name, position=place, required=each.default is each.empty))
    return words


def _kind(function):
    if inspect.iscoroutinefunction(function):
        return "await"
    if inspect.isasyncgenfunction(function):
        return "async-for"
    return "async-with" if inspect.isasyncgenfunction(inspect.unwrap(function)) else "call"


def commands():
    programs = {"agents-tool": agents_tool, "agents-run": agents_run, "felix-mcp": felix_mcp}
    return {thing: words for name, program in programs.items() for thing, words in usage(name, program).items()}


def usage(name, command):
    """`--flag` stands alone, `--option=` takes a value, and `…` may be repeated."""
    words = []
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for position, each in enumerate(arguments, start=1):
        words.append(
            word((each.metavar or each.name).strip("-[.] ").upper(), position=position, required=each.required)
        )
        words += [word("…", position=position)] * (each.nargs == -1)
    for each in (each for each in command.params if isinstance(each, click.Option)):
        for flag in [*each.opts, *each.secondary_opts]:
            words.append(word(flag if each.is_flag else f"{flag}=", required=each.required))
            words += [f"{flag}=…"] * each.multiple
            words += [f"{flag}={choice}" for choice in getattr(each.type, "choices", ())]
    surface = {name: words}
    for inner, subcommand in getattr(command, "commands", {}).items():
        surface |= usage(f"{name} {inner}", subcommand)
    return surface


def manifest():
    surface = fields("manifest", Manifest.model_json_schema())
    for name in PATTERNS:
        surface |= fields(f"pattern {name}", find_pattern(name).options.model_json_schema())
    return surface
