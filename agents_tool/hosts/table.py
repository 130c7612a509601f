"""The hosts: where each keeps a project's configuration, and what goes into it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agents_tool.hosts.edits import Item, Server, Settings
from agents_tool.hosts.formats import Format, Json, Toml
from felix_mcp.hooks.settings import claude_hooks, is_ours

SERVER = "felix"


class Launch(NamedTuple):
    """How a host starts felix-mcp."""

    command: list[str]
    token_file: str


@dataclass(frozen=True)
class Host:
    title: str
    file: str
    form: Format
    servers_key: str
    next_step: str
    server_fields: dict[str, Any] = field(default_factory=dict)
    other_files: Callable[[Launch], dict[str, Settings]] = lambda _: {}

    def files(self, launch: Launch) -> dict[str, Settings]:
        """By their paths from the repository's root."""
        program, *arguments = launch.command
        fields = {"command": program, "args": [*arguments, "--token-file", launch.token_file], **self.server_fields}
        return {self.file: Settings(self.form, [Server((self.servers_key, SERVER), fields)])} | self.other_files(launch)


def _claude_settings(launch: Launch) -> dict[str, Settings]:
    parts = [Item(("enabledMcpjsonServers",), SERVER), Item(("permissions", "allow"), f"mcp__{SERVER}")]
    for event, groups in claude_hooks(launch.command, launch.token_file).items():
        parts += [Item(("hooks", event), group, is_ours) for group in groups]
    return {".claude/settings.local.json": Settings(Json(comments=False), parts)}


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
    ),
    "codex": Host(
        "Codex",
        ".codex/config.toml",
        Toml(),
        "mcp_servers",
        "Start `codex` here, and trust the project when it asks: until then Codex ignores .codex/config.toml.",
        # Otherwise a turn may begin before the tools are there.
        {"required": True},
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
