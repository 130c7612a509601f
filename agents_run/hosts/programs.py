"""How each host is started for one task, and how its answer is read."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from agents_run.manifest.schema import AgentSpec

TOOLS_KEY = "FELIX_TOOLS_KEY"
"""The variable that holds the bearer token for Felix's tools."""
_REPLY_TOKENS = 32_000


@dataclass(frozen=True)
class Job:
    spec: AgentSpec
    instructions: str
    task: str
    tools_url: str
    is_confined: bool
    env: dict[str, str]
    give: Callable[[str, str], str]
    """Saves a text under a name, and returns the path at which the host finds it."""


class Launch(NamedTuple):
    command: list[str]
    stdin: str
    env: dict[str, str]


class Verdict(NamedTuple):
    text: str
    failed: bool


class Host(NamedTuple):
    title: str
    program: str
    package: str
    provider: str
    launch: Callable[[Job], Launch]
    verdict: Callable[[bytes], Verdict | None]


def _launch_claude_code(job: Job) -> Launch:
    limits = job.spec.limits
    server = {"type": "http", "url": job.tools_url, "headers": {"Authorization": f"Bearer ${{{TOOLS_KEY}}}"}}
    servers = json.dumps({"mcpServers": {"felix": server | {"alwaysLoad": True}}})
    command = ["claude", "--print", "--output-format", "json", "--no-session-persistence"]
    command += ["--mcp-config", job.give("mcp.json", servers), "--strict-mcp-config"]
    command += ["--append-system-prompt-file", job.give("instructions.md", job.instructions)]
    # `join` puts a window's own token and proxy address in the local settings.
    command += ["--setting-sources", "user,project"]
    # The provider runs this tool, out of the sandbox's sight and at a cost that cannot be bounded.
    command += ["--disallowedTools=WebSearch"]
    unasked = ["--dangerously-skip-permissions"]
    command += unasked if job.is_confined else ["--permission-mode", "acceptEdits", "--allowedTools=mcp__felix"]
    command += ["--max-turns", str(limits.turns)] * ("turns" in limits.model_fields_set)
    reply_tokens = limits.max_tokens if "max_tokens" in limits.model_fields_set else _REPLY_TOKENS
    env = {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(reply_tokens), "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    # Without this it will not skip permissions for root.
    return Launch(
        [*command, *_chosen(job.spec)], job.task, job.env | env | ({"IS_SANDBOX": "1"} if job.is_confined else {})
    )


def _claude_codes_verdict(stdout: bytes) -> Verdict | None:
    results = [each for each in _objects(stdout) if each.get("type") == "result"]
    if not results:
        return None
    last = results[-1]
    return Verdict(str(last.get("result") or last.get("errors") or last.get("subtype")), bool(last.get("is_error")))


def _launch_codex(job: Job) -> Launch:
    settings: dict[str, object] = {
        "check_for_update_on_startup": False,
        "analytics.enabled": False,
        "feedback.enabled": False,
        "features.plugins": False,
        "features.apps": False,
        "web_search": "disabled",
        "mcp_servers.felix.url": job.tools_url,
        "mcp_servers.felix.bearer_token_env_var": TOOLS_KEY,
        "mcp_servers.felix.required": True,
        "mcp_servers.felix.default_tools_approval_mode": "approve",
    }
    if url := job.env.get("OPENAI_BASE_URL"):
        provider = {"name": "felix", "base_url": url, "env_key": "OPENAI_API_KEY", "wire_api": "responses"}
        settings |= {"model_provider": "felix"} | {f"model_providers.felix.{name}": provider[name] for name in provider}
    command = ["codex", "exec", "--json", "--skip-git-repo-check", "--ephemeral"]
    command += ["--dangerously-bypass-approvals-and-sandbox"] if job.is_confined else ["--sandbox", "workspace-write"]
    command += [word for name, value in settings.items() for word in ("-c", f"{name}={json.dumps(value)}")]
    return Launch([*command, *_chosen(job.spec), "-"], f"{job.instructions}\n\n{job.task}", job.env)


def _codexs_verdict(stdout: bytes) -> Verdict | None:
    said, verdict = "", None
    for event in _objects(stdout):
        match event:
            case {"type": "item.completed", "item": {"type": "agent_message", "text": str(text)}}:
                said = text
            case {"type": "turn.completed"}:
                verdict = Verdict(said, failed=False)
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                verdict = Verdict(message, failed=True)
    return verdict


def _chosen(spec: AgentSpec) -> list[str]:
    model, arguments = spec.settings.get("model"), spec.settings.get("args")
    return [*([f"--model={model}"] if model else []), *(map(str, arguments) if isinstance(arguments, list) else ())]


def _objects(stdout: bytes) -> Iterator[dict[str, Any]]:
    for line in stdout.splitlines():
        with suppress(ValueError, RecursionError):
            value = json.loads(line)
            yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict))


HOSTS = {
    "claude-code": Host(
        "Claude Code", "claude", "@anthropic-ai/claude-code", "anthropic", _launch_claude_code, _claude_codes_verdict
    ),
    "codex": Host("Codex", "codex", "@openai/codex", "openai", _launch_codex, _codexs_verdict),
}
