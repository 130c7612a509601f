"""The hosts: where each keeps a project's configuration, and what goes into it."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from felix_mcp.hooks.settings import PAYER_LINK, claude_hooks, is_ours
from felix_mcp.hosts.edits import Item, Server, Settings, Value
from felix_mcp.hosts.formats import Format, Json, Toml

SERVER = "felix"
_PRINTS_INVITE = re.compile(r"cat .*/join\.\w+\.token'?")


class Launch(NamedTuple):
    """How a host starts felix-mcp."""

    command: list[str]
    token_file: str
    proxy_url: str | None = None
    """The spend proxy, if the host's model calls are to go through it."""
    may_spend: bool = True
    """Whether the proxy would take this invite as a key."""


@dataclass(frozen=True)
class Host:
    title: str
    file: str
    form: Format
    servers_key: str
    next_step: str
    server_fields: dict[str, Any] = field(default_factory=dict)
    other_files: Callable[[Launch], dict[str, Settings]] = lambda _: {}
    budget_note: Callable[[Launch], str] | None = None
    """What is left to know or do once there is a budget. A host without it cannot use the spend proxy."""

    def files(self, launch: Launch) -> dict[str, Settings]:
        """By their paths from the repository's root."""
        program, *arguments = launch.command
        fields = {"command": program, "args": [*arguments, "--token-file", launch.token_file], **self.server_fields}
        return {self.file: Settings(self.form, [Server((self.servers_key, SERVER), fields)])} | self.other_files(launch)


def _claude_settings(launch: Launch) -> dict[str, Settings]:
    parts = [Item(("enabledMcpjsonServers",), SERVER), Item(("permissions", "allow"), f"mcp__{SERVER}")]
    for event, groups in claude_hooks(launch.command, launch.token_file).items():
        parts += [Item(("hooks", event), group, is_ours) for group in groups]
    url = launch.proxy_url and f"{launch.proxy_url}/anthropic"
    proxy = [
        Value(("env", "ANTHROPIC_BASE_URL"), url, lambda value: value.endswith("/proxy/anthropic")),
        # A command, so that the invite itself stays out of the repository.
        Value(("apiKeyHelper",), url and _print_payer(launch), lambda value: bool(_PRINTS_INVITE.fullmatch(value))),
    ]
    return {".claude/settings.local.json": Settings(Json(comments=False), [*parts, *proxy])}


def _print_payer(launch: Launch) -> str:
    """Windows in other worktrees run this too: see `worktrees`."""
    return f'cat "$(git rev-parse --git-dir 2>/dev/null)/{PAYER_LINK}" 2>/dev/null || {_print_invite(launch)}'


def _print_invite(launch: Launch) -> str:
    return shlex.join(["cat", launch.token_file])


def _claude_budget_note(_: Launch) -> str:
    return (
        "Claude Code now calls its model through the broker, on the ANTHROPIC_API_KEY that the broker was started "
        "with and not on a subscription."
    )


def _codex_budget_note(launch: Launch) -> str:
    provider = f'model_providers.felix={{name="felix",base_url="{launch.proxy_url}/openai/v1",env_key="FELIX_INVITE"}}'
    command = shlex.join(["codex", "-c", provider, "-c", "model_provider=felix", "-c", "web_search=disabled"])
    return (
        "The budget holds only for windows that call their model through the broker, on the OPENAI_API_KEY that it "
        f"was started with. Start each with: FELIX_INVITE=$({_print_invite(launch)}) {command}"
    )


HOSTS = {
    "claude-code": Host(
        "Claude Code",
        ".mcp.json",
        Json(comments=False),
        "mcpServers",
        "Start `claude` here, and trust the folder if it asks. `/mcp` shows felix.",
        # Otherwise the tools are hidden behind a search.
        {"alwaysLoad": True},
        _claude_settings,
        _claude_budget_note,
    ),
    "codex": Host(
        "Codex",
        ".codex/config.toml",
        Toml(),
        "mcp_servers",
        "Start `codex` here, and trust the project when it asks: until then Codex ignores .codex/config.toml.",
        # Otherwise a turn may begin before the tools are there.
        {"required": True},
        budget_note=_codex_budget_note,
    ),
    "cursor": Host(
        "Cursor",
        ".cursor/mcp.json",
        Json(comments=True),
        "mcpServers",
        "Open this folder in Cursor, and turn felix on in its MCP settings.",
    ),
    "gemini": Host(
        "Gemini CLI",
        ".gemini/settings.json",
        Json(comments=True),
        "mcpServers",
        "Start `gemini` in the repository's root, and trust the folder if it asks. `/mcp` shows felix.",
    ),
    "vscode": Host(
        "VS Code",
        ".vscode/mcp.json",
        Json(comments=True),
        "servers",
        "Open this folder in VS Code, and start felix from `MCP: List Servers`.",
        {"type": "stdio"},
    ),
}
