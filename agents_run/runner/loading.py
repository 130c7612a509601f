"""Loads a manifest, and checks that its parts fit each other."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agents_run.files.values import Object
from agents_run.manifest.namespace import Namespace
from agents_run.manifest.reading import Place, Source, field_name
from agents_run.manifest.schema import AgentSpec, Budget, Manifest
from agents_run.patterns.registry import Options, Pattern, find_pattern
from agents_run.tools.registry import ToolSet
from agents_run.worker.startable import start_problem
from felix_broker.core import limits
from felix_broker.core.commands import parse
from felix_broker.core.errors import Refused
from felix_broker.core.grants import ChangeGrant
from felix_broker.core.names import check_name
from felix_broker.core.roles import OPERATOR

# Not every built-in set, since a manifest may have had a server of that name before there was such a set.
_RESERVED_SETS = ("felix", "workspace", "ask_user")
_FOR_MODELS = ("base_url", "api", "api_key_env", "settings", "prompt", "skills", "history")
_FOR_MODELS_TOOLS = ("tools", "allow", "deny", "approvals")


@dataclass(frozen=True)
class Loaded:
    manifest: Manifest
    file: Path
    namespace: Namespace
    pattern: Pattern
    options: Options

    @property
    def warnings(self) -> list[str]:
        return [
            f"The budget cannot bind {name}: if its command calls a model, that is neither seen nor limited. "
            "Give it `proxy: true`."
            for name, spec in self.manifest.agents.items()
            if spec.command
            and not spec.proxy
            and any(each and each != Budget() for each in (self.manifest.budget, spec.budget))
        ]


@contextmanager
def load(file: str, *, isolate: bool = True) -> Iterator[Loaded]:
    """Raises `Refused`, with a line for each problem. The Python that the manifest names lasts for the block."""
    source, path = Source(file), Path(file).expanduser().absolute()
    with Namespace(path.parent, isolate=isolate) as namespace:
        yield _checked(source, path, namespace)


def _checked(source: Source, path: Path, namespace: Namespace) -> Loaded:
    manifest, folder = source.build(Manifest, source.root), path.parent
    _check_names(source, manifest)
    _check_servers(source, manifest)
    _check_prices(source, manifest)
    if not (folder / manifest.workspace).is_dir():
        source.complain(("workspace",), f"{folder / manifest.workspace} is not a folder")
    for index, plugin in enumerate(manifest.plugins):
        with _at(source, "plugins", index):
            namespace.module(plugin)
    for name, spec in manifest.agents.items():
        _check_agent(source, ("agents", name), spec, manifest, namespace)
    with _at(source, "pattern"):
        pattern = find_pattern(manifest.pattern, namespace)
    source.require_sound()
    given = (value for key, value in source.root.items() if field_name(key) == "options" and manifest.options)
    options = source.build(pattern.options, next(given, Object(1)), ("options",), manifest)
    return Loaded(manifest, path, namespace, pattern, options)


@contextmanager
def _at(source: Source, *place: str | int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        source.complain(place, str(error))
    except Refused as refusal:
        source.complain(place, refusal.message)


def _check_names(source: Source, manifest: Manifest) -> None:
    if len(manifest.agents) > limits.QUEUES or sum(each.count for each in manifest.agents.values()) > limits.AGENTS:
        source.complain(("agents",), f"there may be {limits.QUEUES} entries, and {limits.AGENTS:,} agents in all")
        source.require_sound()
    taken = {OPERATOR}
    for agent in manifest.agents:
        with _at(source, "agents", agent):
            for name in manifest.members(agent):
                if check_name(name) in taken:
                    raise ValueError(f"the name {name!r} is taken. Choose another")
                taken.add(name)


def _check_servers(source: Source, manifest: Manifest) -> None:
    for name, server in manifest.mcp_servers.items():
        if name in _RESERVED_SETS:
            source.complain(("mcp_servers", name), "a built-in set of tools has this name. Choose another")
        if bool(server.command) == bool(server.url):
            source.complain(("mcp_servers", name), "give exactly one of `command` and `url`")


def _check_prices(source: Source, manifest: Manifest) -> None:
    spellings: dict[str, str] = {}
    for model in manifest.prices:
        if spellings.setdefault(model.lower(), model) != model:
            source.complain(("prices", model), "it is given twice. Remove one")


def _check_agent(source: Source, place: Place, spec: AgentSpec, manifest: Manifest, namespace: Namespace) -> None:
    _check_grants(source, place, spec)
    if spec.proxy and spec.command is None:
        source.complain((*place, "proxy"), "it applies only to an agent with a `command`. Remove it")
    if sum(each is not None for each in (spec.model, spec.command, spec.function)) != 1:
        source.complain(place, "give exactly one of `model`, `command` and `function`")
    elif spec.model is not None:
        _check_model(source, place, spec, manifest, namespace)
    else:
        for field in spec.model_fields_set.intersection(_FOR_MODELS + _FOR_MODELS_TOOLS):
            source.complain((*place, field), "it applies only to an agent with a `model`. Remove it")
        with _at(source, *place, "function" if spec.command is None else "command"):
            if spec.command is None:
                namespace.function(spec.function or "")
            else:
                _check_command(spec.command, namespace.folder)


def _check_command(command: list[str], folder: Path) -> None:
    if not command:
        raise ValueError("it must name a program")
    if problem := start_problem(str(folder / command[0]) if "/" in command[0] else command[0]):
        raise ValueError(f"{command[0]!r} cannot be started: {problem}")


def _check_grants(source: Source, place: Place, spec: AgentSpec) -> None:
    if spec.role == "viewer":
        source.complain((*place, "role"), "a viewer cannot work on tasks. Use worker, and narrow its `grants`")
    for action, patterns in spec.grants.items():
        with _at(source, *place, "grants", action):
            for pattern in patterns or ["**"]:
                grant_pattern(action, pattern)
            if action == "task.claim" and not patterns:
                raise ValueError("without it, the agent could take no task. Remove this line")


def grant_pattern(action: str, pattern: str) -> str:
    """A grant's pattern as the broker keeps it."""
    return parse(ChangeGrant, {"name": "any", "action": action, "pattern": pattern}).canonical_pattern


def _check_model(source: Source, place: Place, spec: AgentSpec, manifest: Manifest, namespace: Namespace) -> None:
    # The model libraries take seconds to load, and a swarm of commands needs none of them.
    from agents_run.model.handler import check_model
    from agents_run.tools.selection import make_set, problems

    sets: dict[str, ToolSet] = {}
    # A server's tools are known only once it has started, and are checked then.
    for index, name in enumerate(spec.tools):
        if name not in manifest.mcp_servers:
            with _at(source, *place, "tools", index):
                sets[name] = make_set(name, manifest, namespace)
    for field, index, complaint in problems(spec, sets):
        source.complain((*place, field, index), complaint)
    for problem in check_model(spec, manifest, namespace.folder):
        field, _, reason = problem.partition(": ")
        if field.partition(".")[0] in AgentSpec.model_fields:
            source.complain((*place, *field.split(".", 1)), reason)
        else:
            source.complain((*place, "model"), problem)
