"""The globs on tool names in a manifest. One that matches nothing is a mistake, and would leave a guard open."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

from agents_run.manifest.schema import AgentSpec
from agents_run.tools.outputs import PAGER
from broker.core.names import suggest
from felix_mcp.tools import TOOLS

WORKSPACE_TOOLS = ("list", "read", "glob", "grep", "write", "edit")


def matches(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), glob.lower()) for glob in globs)


def idle_globs(spec: AgentSpec, outside: Collection[str] = ()) -> Iterator[tuple[str, int, str]]:
    """The field, index and complaint for each glob that matches no built-in tool and none of those `outside`."""
    names = [*WORKSPACE_TOOLS, *TOOLS, "ask_user", PAGER, *outside]
    for field in ("allow", "deny", "approvals"):
        for index, glob in enumerate(getattr(spec, field)):
            if not any(matches(name, [glob]) for name in names):
                hint = " Name its tools, not the set." if glob in spec.tools else suggest(glob, names)
                yield field, index, f"{glob!r} matches no tool.{hint}"
