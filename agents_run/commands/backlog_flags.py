"""The manifest that the flags of `agents-run backlog` stand for."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from agents_run.backlog.job import from_the_root
from agents_run.hosts.programs import HOSTS
from agents_run.sandbox.policy import plain
from agents_run.spend.prices import newest_listed
from agents_run.surrogates import mended
from felix_broker.client.paths import expand_user
from felix_broker.core.errors import Refused

_CLAUDE_CODE = "claude-code"
_RATES = ("input", "output", "cache_read", "cache_write")
_RECALLED = 5
_CODERS_LIMITS = {"turns": 100, "tool_calls": 300, "tool_seconds": 600}
_FLAGS = {
    "agents.coder.command": "The command",
    "agents.coder.count": "--jobs",
    "agents.coder.limits": "--timeout",
    "agents.coder.settings": "--model",
    "agents.reviewer": "--reviewer",
    "budget": "--budget",
    "memory": "--memory",
    "options.approvals": "--approve",
    "prices": "--price",
}


@dataclass(frozen=True)
class Flags:
    file: str | None
    command: tuple[str, ...]
    goal: str | None
    host: str | None
    model: str | None
    reviewer: str | None
    jobs: int
    budget: str | None
    price: tuple[str, ...]
    check: tuple[str, ...]
    setup: tuple[str, ...]
    copy: tuple[str, ...]
    protect: tuple[str, ...]
    approve: tuple[str, ...]
    branch: str | None
    rounds: int | None
    push: str | None
    memory: str | None
    network: tuple[str, ...]
    read: tuple[str, ...]
    env: tuple[str, ...]
    timeout: int | None
    no_mount: bool
    no_sandbox: bool

    @cached_property
    def priced_model(self) -> str | None:
        """For Claude Code, whose own choice is often too new to have a known price. A budget would refuse its calls."""
        is_free_to_choose = self.reviewer == _CLAUDE_CODE or (self.host == _CLAUDE_CODE and not self.model)
        needs_one = is_free_to_choose and self.budget and not self.price
        return newest_listed("anthropic", "claude-opus") if needs_one else None

    def manifest(self, root: Path) -> str:
        """For a file in the repository's root."""
        options: dict[str, Any] = {
            "tasks": self.file and _from(root, self.file),
            **{name: list(getattr(self, name)) for name in ("setup", "check", "protect")},
            "copy": [_from(root, each) for each in self.copy],
            **{name: getattr(self, name) for name in ("branch", "rounds", "push")},
            "approvals": list(self.approve),
        }
        agents = {"coder": self._agent(self._coder(root), root)}
        if self.reviewer:
            reader = {"model": self.reviewer, "tools": ["workspace"], "deny": ["write", "edit"]}
            agents["reviewer"] = self._agent(self._host(self.reviewer) if self.reviewer in HOSTS else reader, root)
        manifest: dict[str, Any] = {"version": 2, "pattern": "backlog", "goal": self.goal, "budget": self.budget}
        manifest |= {
            "prices": dict(map(_price, self.price)),
            "memory": self.memory and {"space": self.memory, "recall": _RECALLED},
        }
        manifest |= {"options": _given(options) | ({"mount": []} if self.no_mount else {}), "agents": agents}
        return yaml.dump(_given(manifest), Dumper=_Plain, sort_keys=False, allow_unicode=True, width=120)

    def _coder(self, root: Path) -> dict[str, Any]:
        if self.command:
            return {"command": from_the_root(self.command, Path.cwd(), root)}
        if self.host:
            return self._host(self.host, self.model)
        return {"model": self.model, "tools": ["workspace", "shell"], "limits": _CODERS_LIMITS}

    def _host(self, host: str, model: str | None = None) -> dict[str, Any]:
        model = model or (self.priced_model if host == _CLAUDE_CODE else None)
        return _given({"host": host, "settings": model and {"model": model}})

    def _agent(self, kind: dict[str, Any], root: Path) -> dict[str, Any]:
        allowed = _given({"network": list(self.network), "read": [_from(root, each) for each in self.read]})
        fields = {"count": self.jobs if self.jobs > 1 else None, "sandbox": False if self.no_sandbox else allowed}
        limits = kind.get("limits", {}) | _given({"seconds": self.timeout})
        return kind | _given(fields | {"env": list(self.env), "limits": limits})


class _Plain(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


_Plain.add_representer(str, lambda dumper, text: dumper.represent_str(mended(text)))


def in_terms_of_flags(refusal: Refused, path: str) -> Refused:
    """The user has written no manifest, so its lines and fields would mean nothing."""
    if "version: there is no such field" in refusal.message:
        return Refused(refusal.code, f"{refusal.message}\nIf it is a manifest, run it with `agents-run swarm`.")
    if refusal.details.get("file") != path or "problems" not in refusal.details:
        return refusal
    lines = [_flag(each["field"]) + each["message"] for each in refusal.details["problems"]]
    return Refused(refusal.code, "\n".join(dict.fromkeys(lines)).replace("under `prices`", "with --price"))


def _flag(field: str) -> str:
    if field == "options":
        return ""
    named = (flag for start, flag in _FLAGS.items() if field.startswith(start) and ".sandbox." not in field)
    return next(named, f"--{field.partition('[')[0].rpartition('.')[2]}") + ": "


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def _from(root: Path, name: str) -> str:
    path = plain(expand_user(name))
    return str(path.relative_to(root)) if path.is_relative_to(root) else str(path)


def _price(text: str) -> tuple[str, dict[str, str]]:
    model, _, rates = text.rpartition("=")
    if not model or not 2 <= len(amounts := rates.split(",")) <= len(_RATES):
        raise Refused(
            "invalid", "--price: give MODEL=INPUT,OUTPUT in dollars for a million tokens, as in my-model=3,15."
        )
    return model, dict(zip(_RATES, map(str.strip, amounts), strict=False))
