"""The sets that an agent's `tools` names, and what can be wrong with them together."""

import re
from collections.abc import Iterator, Mapping

from agents_run.manifest.globs import matches
from agents_run.manifest.namespace import Namespace
from agents_run.manifest.schema import AgentSpec, Manifest
from agents_run.tools import skills
from agents_run.tools.functions import FunctionSet
from agents_run.tools.outputs import PAGER
from agents_run.tools.peers import PeerTools
from agents_run.tools.registry import BUILT_IN, ToolSet, tool_sets
from agents_run.tools.retrieval import SEARCH
from felix_broker.core.names import suggest
from felix_mcp.tools import TOOLS

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
"""What every provider accepts."""


def make_set(name: str, manifest: Manifest, namespace: Namespace) -> ToolSet:
    """Raises `ValueError` with the reason. A manifest's own server or peer comes before whatever is installed."""
    if name in manifest.mcp_servers:
        # An MCP client takes seconds to load.
        from agents_run.tools.mcp_servers import McpTools

        return McpTools(name)
    if name in manifest.peers:
        return PeerTools(name)
    if ":" in name or name.endswith(".py"):
        return FunctionSet(namespace.function(name), name.rpartition(":")[2])
    make = tool_sets.find(name, namespace, [*manifest.mcp_servers, *manifest.peers])
    try:
        made = make()
        if isinstance(made.names, str):
            raise TypeError(f"`names` must be a list, as in [{made.names!r}]")
    except Exception as error:
        raise ValueError(f"the set {name} cannot be made: {type(error).__name__}: {error}") from None
    if problem := getattr(made, "missing", lambda: None)() if make.__module__ in BUILT_IN.values() else None:
        raise ValueError(problem)
    return made


def problems(spec: AgentSpec, sets: Mapping[str, ToolSet]) -> Iterator[tuple[str, int, str]]:
    """The field, index and complaint of each. A glob that matches nothing is one: it would leave a guard open."""
    owners = {PAGER: "every agent's tools"} | ({SEARCH: "tool_retrieval"} if spec.tool_retrieval else {})
    for name, each in sets.items():
        for tool in each.names or ():
            if not _NAME.fullmatch(tool):
                yield (
                    "tools",
                    spec.tools.index(name),
                    f"{tool!r} cannot name a tool: use up to 64 of A-Z, a-z, 0-9, _ and -",
                )
            elif tool in owners:
                yield (
                    "tools",
                    spec.tools.index(name),
                    f"{owners[tool]} and {name} both have a tool {tool!r}. Rename one",
                )
            owners[tool] = name
    if any(name not in sets or sets[name].names is None for name in spec.tools):
        return
    # A glob may name a built-in tool that this agent does not have.
    names = [*owners, *TOOLS, *skills.NAMES, SEARCH]
    names += [tool for name in BUILT_IN for tool in tool_sets.find(name)().names or ()]
    for field in ("allow", "deny", "approvals"):
        for index, glob in enumerate(getattr(spec, field)):
            if not any(matches(name, [glob]) for name in names):
                own = ", ".join(sets[glob].names or ()) if glob in spec.tools else None
                hint = f" Name its tools, not the set. They are {own}." if own else suggest(glob, names)
                yield field, index, f"{glob!r} matches no tool.{hint}"
