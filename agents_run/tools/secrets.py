"""Hides keys and tokens in text that is bound for a model or the log. Every pattern takes linear time."""

import json
import os
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agents_run.manifest.schema import Manifest

MASK = "********"

# In JSON, a token at the start of a line follows the `n` of an escape.
_START = r"(?:\b|(?<=\\[nrt]))"
_SHAPES = {
    "An AWS access key": _START + r"(?:AKIA|ASIA)[0-9A-Z]{16}",
    "A GitHub token": _START + r"(?:gh[pousr]_|github_pat_)\w{20,}",
    "A GitLab token": _START + r"glpat-[\w-]{20,}",
    "A Slack token": _START + r"xox[abeprs]-[\w-]{10,}",
    "A Google API key": _START + r"AIza[\w-]{30,}",
    "An API key": _START + r"(?:sk-|[sr]k_live_|sk_test_)[\w-]{16,}",
    "A JSON Web Token": r"(?:(?<![\w-])|(?<=\\[nrt]))eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}",
    "A private key": r'-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?:(?: BLOCK)?-----(?P<value>(?:(?!-----)[^"]){40,}+))?',
    "A password in a URL": r"://[^\s:/@]{0,100}:(?P<value>[^\s/@${<][^\s/@]{2,200})@",
}
SHAPES = {what: re.compile(shape) for what, shape in _SHAPES.items()}
"""Where a pattern has a group `value`, only that is the secret."""

_SECRET_VARIABLE = re.compile(r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_SHORTEST_CHARS = 8
"""A shorter value is a stand-in such as `none`, and hiding it would garble ordinary text."""


def withheld_variables(manifest: "Manifest") -> set[str]:
    """The variables that no child process may have: with one, it could spend or act outside the run's rules."""
    named = {spec.api_key_env for spec in manifest.agents.values() if spec.api_key_env}
    return named | {"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "FELIX_TOKEN", "FELIX_TOKEN_FILE"}


class Masker:
    def __init__(self, manifest: "Manifest") -> None:
        names = withheld_variables(manifest) | set(filter(_SECRET_VARIABLE.search, os.environ))
        for server in manifest.mcp_servers.values():
            names.update(server.env, [server.token_env] if server.token_env else [])
        values = {value for name in names if len(value := os.environ.get(name, "").strip()) >= _SHORTEST_CHARS}
        values |= {json.dumps(value, ensure_ascii=False)[1:-1] for value in values}
        self._values = sorted(values, key=len, reverse=True)

    def mask(self, text: str) -> str:
        """Lines keep their numbers, and JSON stays JSON."""
        for value in self._values:
            text = text.replace(value, _cover(value))
        for shape in SHAPES.values():
            text = shape.sub(_hide, text)
        return text


def _hide(match: re.Match[str]) -> str:
    if "value" not in match.re.groupindex:
        return MASK
    if match["value"] is None:
        return match[0]
    start, end = match.span("value")
    return match.string[match.start() : start] + _cover(match["value"]) + match.string[end : match.end()]


def _cover(secret: str) -> str:
    return MASK + "\n" * secret.count("\n")
