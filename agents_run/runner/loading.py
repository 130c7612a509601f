"""Loads a manifest, and checks that its parts fit each other."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agents_run.backlog.options import BacklogOptions
from agents_run.files.values import Object
from agents_run.hosts.checks import check_host
from agents_run.manifest.namespace import Namespace
from agents_run.manifest.own_code import named_python
from agents_run.manifest.reading import M, Place, Source, field_name
from agents_run.manifest.schema import AgentSpec, Budget, Manifest, SandboxSpec
from agents_run.manifest.skills import SkillError, read_skills
from agents_run.patterns.registry import Options, Pattern, find_pattern
from agents_run.runner import confinement, guard_checks
from agents_run.sandbox.site import Site
from agents_run.tools.registry import BUILT_IN, ToolSet, any_has
from agents_run.worker.startable import start_problem
from felix_broker.core import limits
from felix_broker.core.commands import parse
from felix_broker.core.errors import Refused
from felix_broker.core.grants import ChangeGrant
from felix_broker.core.names import check_name
from felix_broker.core.roles import MEMORY_ACTIONS, OPERATOR

# Not every built-in set, since a manifest may have had a server of that name before there was such a set.
_RESERVED_SETS = ("felix", "workspace", "ask_user")
_WITHOUT_FILES = ("felix", "ask_user", "delegate", "web")
_FOR_MODELS = ("base_url", "api", "api_key_env", "settings", "prompt", "skills", "history")
_FOR_HOSTS_TOO = ("settings", "prompt", "skills")
_FOR_MODELS_TOOLS = ("tools", "allow", "deny", "approvals", "tool_retrieval")


@dataclass(frozen=True)
class Loaded:
    manifest: Manifest
    file: Path
    namespace: Namespace
    pattern: Pattern
    options: Options
    sets: Mapping[str, ToolSet]
    """One of each set of tools that an agent names, never opened. Those of `mcp_servers` are left out."""

    @property
    def shells(self) -> list[str]:
        """The agents that can run what they please."""
        return [name for name, spec in self.manifest.agents.items() if _has_shell(spec, self.sets)]

    @property
    def backlog(self) -> BacklogOptions | None:
        return self.options if isinstance(self.options, BacklogOptions) else None

    @property
    def needs_sandbox(self) -> bool:
        if self.backlog:
            return any(spec.sandbox is not False and not spec.function for spec in self.manifest.agents.values())
        return any(
            self.manifest.sandbox_of(spec) and (spec.command or spec.host or _has(spec, self.sets, "runs_programs"))
            for spec in self.manifest.agents.values()
        )

    @property
    def runs_programs(self) -> bool:
        specs = self.manifest.agents.values()
        has_servers = any(each.command for each in self.manifest.mcp_servers.values())
        return has_servers or any(spec.command or spec.host or _has(spec, self.sets, "runs_programs") for spec in specs)

    @property
    def touches_files(self) -> bool:
        """Python functions aside, which run in this process's own folder."""
        specs = self.manifest.agents.values()
        tools = [name for spec in specs for name in spec.tools if ":" not in name and name not in _WITHOUT_FILES]
        return bool(tools) or any(spec.command or spec.host for spec in specs)

    @property
    def changeable(self) -> list[Path]:
        """The folders that some agent may write."""
        sites = [Site(self.manifest, spec, self.file.parent, self.file) for spec in self.manifest.agents.values()]
        return [folder for site in sites for folder in site.changeable]

    @property
    def warnings(self) -> list[str]:
        found = list(confinement.warnings(self.manifest, self.file, self.shells, in_clones=bool(self.backlog)))
        is_ours = any_has([self.sets.get("memory")], "needs_a_space")
        for name, spec in self.manifest.agents.items() if is_ours and not self.manifest.memory else ():
            if "memory" in spec.tools and not spec.grants.keys() & set(MEMORY_ACTIONS):
                found.append(f"{name} has the set `memory` and no space. Add `memory: {{space: NAME}}` at the top.")
        return [*found, *guard_checks.warnings(self.manifest, self.sets)]

    def delegates(self, spec: AgentSpec) -> bool:
        return _has(spec, self.sets, "delegates")


def _has(spec: AgentSpec, sets: Mapping[str, ToolSet], trait: str) -> bool:
    return any_has(map(sets.get, spec.tools), trait)


def _has_shell(spec: AgentSpec, sets: Mapping[str, ToolSet]) -> bool:
    leases = bool(spec.command) and isinstance(spec.sandbox, SandboxSpec) and spec.sandbox.lease
    return leases or bool(spec.host) or _has(spec, sets, "is_a_shell")


@contextmanager
def load(file: str | os.PathLike[str], *, isolate: bool = True, for_a_runner: bool = False) -> Iterator[Loaded]:
    """Raises `Refused`, with a line for each problem. The Python that the manifest names lasts for the block.

    A service's runner has no use for `notify`, whose commands are on the broker's machine.
    """
    source, path = Source(file), Path(file).expanduser().absolute()
    manifest = source.build(Manifest, source.root)
    if for_a_runner:
        manifest = manifest.model_copy(update={"notify": []})
    # On `sys.path`, the folder could supply any optional import, so it goes there only for the manifest's own Python.
    with Namespace(path.parent, isolate=isolate or not named_python(manifest)) as namespace:
        yield _checked(source, manifest, path, namespace)


def _checked(source: Source, manifest: Manifest, path: Path, namespace: Namespace) -> Loaded:
    folder, sets = path.parent, dict[str, ToolSet]()
    _check_names(source, manifest)
    _check_servers(source, manifest)
    _check_prices(source, manifest)
    _check_notify(source, manifest, folder)
    _check_service(source, manifest)
    _check_evals(source, manifest)
    if manifest.web.search == "searxng" and not manifest.web.url:
        source.complain(("web", "search"), "give the address of your SearXNG as `url`")
    if (manifest.web.url or manifest.web.key_env) and not manifest.web.search:
        source.complain(("web",), "`url` and `key_env` are a search service's. Name it, as in `search: searxng`")
    if not (folder / manifest.workspace).is_dir():
        source.complain(("workspace",), f"{folder / manifest.workspace} is not a folder")
    for index, plugin in enumerate(manifest.plugins):
        with _at(source, "plugins", index):
            namespace.module(plugin)
    guard_checks.check_guardrails(source, manifest, namespace)
    for name, spec in manifest.agents.items():
        _check_agent(source, ("agents", name), spec, manifest, namespace, sets)
    with _at(source, "pattern"):
        pattern = find_pattern(manifest.pattern, namespace)
    source.require_sound()
    for name, spec in manifest.agents.items():
        if spec.command or _has_shell(spec, sets):
            site, in_clone = Site(manifest, spec, folder, path), pattern.options is BacklogOptions
            (confinement.check_variables if in_clone else confinement.check_sandbox)(source, ("agents", name), site)
    source.require_sound()
    return Loaded(manifest, path, namespace, pattern, read_options(source, manifest, pattern.options), sets)


def read_options(source: Source, manifest: Manifest, model: type[M]) -> M:
    given = (value for key, value in source.root.items() if field_name(key) == "options" and manifest.options)
    return source.build(model, next(given, Object(1)), ("options",), manifest)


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
    for name in manifest.peers:
        if name in BUILT_IN or name in manifest.mcp_servers:
            owner = "a built-in set of tools" if name in BUILT_IN else "one of `mcp_servers`"
            source.complain(("peers", name), f"{owner} has this name. Choose another")


def _check_notify(source: Source, manifest: Manifest, folder: Path) -> None:
    for index, each in enumerate(manifest.notify):
        if (each.command is None) == (each.url_env is None):
            source.complain(("notify", index), "give exactly one of `command` and `url_env`")
        elif stray := each.model_fields_set & ({"env"} if each.url_env else {"secret_env"}):
            source.complain(
                ("notify", index, *stray), f"it is for a {'command' if each.url_env else 'webhook'}. Remove it"
            )
        elif each.command is not None:
            with _at(source, "notify", index, "command"):
                _check_command(each.command, folder)


def _check_service(source: Source, manifest: Manifest) -> None:
    daily, each_turn = manifest.service.daily_budget or Budget(), manifest.budget or Budget()
    for unit in ("usd", "tokens"):
        if getattr(daily, unit) is not None and getattr(each_turn, unit) is None:
            problem = f"each turn reserves its own budget from this, so give the manifest a `budget` in {unit} too"
            source.complain(("service", "daily_budget"), problem)
    for index, pattern in enumerate(manifest.service.files):
        if not pattern or pattern.startswith(("/", "~")):
            source.complain(("service", "files", index), "give a path from the manifest's folder, such as data/*.csv")
    for index, schedule in enumerate(manifest.schedules):
        if any(each.name == schedule.name for each in manifest.schedules[:index]):
            source.complain(("schedules", index, "name"), "another schedule has this name. Choose another")
        if not (schedule.input or manifest.goal).strip():
            source.complain(("schedules", index), "give it an `input`, or the manifest a `goal`")


def _check_evals(source: Source, manifest: Manifest) -> None:
    evals, continuous = manifest.evals, manifest.evals.continuous
    if continuous and not manifest.judges:
        source.complain(("evals", "continuous"), "no agent has a model that could judge. Name one under `evals.judges`")
    if continuous and continuous.daily_budget == Budget():
        source.complain(("evals", "continuous", "daily_budget"), "give it in `usd` or in `tokens`")
    for name, spec in manifest.agents.items() if continuous else ():
        box = manifest.sandbox_of(spec)
        if spec.function or (not spec.model and (box is None or box.network or box.write)):
            what = "a function" if spec.function else "a program that can reach outside its workspace"
            source.complain(("evals", "continuous"), f"{name} is {what}, so a replay could repeat its side effects")
    if evals.judges or continuous:
        from agents_run.model.handler import check_model

        priced = manifest.model_copy(update={"budget": continuous.daily_budget if continuous else evals.budget})
        for index, judge in enumerate(manifest.judges):
            for problem in check_model(judge, priced, Path()):
                source.complain(("evals", "judges", index), problem)


def _check_prices(source: Source, manifest: Manifest) -> None:
    spellings: dict[str, str] = {}
    for model in manifest.prices:
        if spellings.setdefault(model.lower(), model) != model:
            source.complain(("prices", model), "it is given twice. Remove one")


def _check_agent(
    source: Source, place: Place, spec: AgentSpec, manifest: Manifest, namespace: Namespace, sets: dict[str, ToolSet]
) -> None:
    """Adds the agent's sets of tools to `sets`."""
    _check_grants(source, place, spec)
    if spec.proxy and spec.command is None and spec.host is None:
        source.complain((*place, "proxy"), "it applies only to an agent with a `command` or a `host`. Remove it")
    if sum(each is not None for each in (spec.model, spec.host, spec.command, spec.function)) != 1:
        hint = ". A host's model goes in `settings: {model: NAME}`" if spec.host and spec.model else ""
        source.complain(place, f"give exactly one of `model`, `host`, `command` and `function`{hint}")
        return
    if spec.model is not None:
        sets |= _check_model(source, place, spec, manifest, namespace)
        return
    for field in spec.model_fields_set.intersection(_FOR_MODELS + _FOR_MODELS_TOOLS):
        if not (spec.host and field in _FOR_HOSTS_TOO):
            source.complain((*place, field), "it applies only to an agent with a `model`. Remove it")
    if spec.host is not None:
        _check_host(source, place, spec, namespace.folder)
    elif spec.command is not None:
        with _at(source, *place, "command"):
            _check_command(spec.command, namespace.folder)
    else:
        for field in [field for field in ("sandbox", "env") if getattr(spec, field)]:
            source.complain((*place, field), "a function runs inside the runner. To confine it, make it a `command`")
        with _at(source, *place, "function"):
            namespace.function(spec.function or "")


def _check_host(source: Source, place: Place, spec: AgentSpec, folder: Path) -> None:
    for field, problem in check_host(spec):
        source.complain((*place, *field), problem)
    for index, skill in enumerate(spec.skills):
        try:
            read_skills(folder, folder, [skill])
        except SkillError as error:
            source.complain((*place, "skills", index), str(error))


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


def _check_model(
    source: Source, place: Place, spec: AgentSpec, manifest: Manifest, namespace: Namespace
) -> dict[str, ToolSet]:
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
    return sets
