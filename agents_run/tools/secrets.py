"""Hides secrets of all kinds in text that is bound for a model, or comes from one. Every pattern takes linear time."""

import functools
import json
import logging
import os
import re
from collections import deque
from typing import TYPE_CHECKING
from urllib.parse import quote, quote_plus

from agents_run.manifest.providers import provider_of
from felix_broker.client.masking import CLAIM_KEY_PREFIX, PROVIDER_KEYS, KeyMasker, cover, is_plain, looks_random
from felix_broker.client.masking import MASK as MASK
from felix_broker.core.names import TOKEN_VARIABLES

if TYPE_CHECKING:
    from agents_run.manifest.schema import Manifest

log = logging.getLogger("felix_agents.secrets")

# In JSON, a token at the start of a line follows the `n` of an escape.
_START = r"(?:(?<![\w-])|(?<=\\[nrt]))"
_SHAPES = {
    "An AWS access key": _START + r"(?:AKIA|ASIA)(?P<random>[0-9A-Z]{16})\b",
    "A GitHub token": _START + r"(?:gh[pousr]_|github_pat_)(?P<random>\w{20,})",
    "A GitLab token": _START + r"glpat-(?P<random>[\w-]{20,})",
    "A Slack token": _START + r"xox[abeprs]-(?P<random>[\w-]{10,})",
    "A Google API key": _START + r"AIza(?P<random>[\w-]{30,})",
    "An API key": _START + r"(?:sk-|[sr]k_live_|sk_test_)(?P<random>[\w-]{16,})",
    "A JSON Web Token": _START + r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}",
    "A private key": r'-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?:(?: BLOCK)?-----(?P<value>(?:(?!-----)[^"]){40,}+))?',
    "A password in a URL": r"://(?P<user>[^\s:/@]{0,100}):(?P<value>[^\s/@${<][^\s/@]{2,200})@",
}
SHAPES = {what: re.compile(shape, re.ASCII) for what, shape in _SHAPES.items()}
"""Where a pattern has a group `value`, only that is the secret. Where it has `random`, that must look so."""
_OPENINGS = "AKIA ASIA ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- xox AIza sk- sk_ rk_ eyJ ://"
"""How those shapes begin, apart from the private key."""

_SECRET_VARIABLE = re.compile(r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_WORTH_A_WORD_CHARS = 4
_EXAMPLE_PASSWORDS = ("changeme", "example", "pass", "password", "postgres", "secret")
_TOKENS_KEPT = 128


class NoToken(Exception):
    """An OAuth provider gave none. The message holds no secret."""


class _Issued:
    """The secrets that no variable holds, or that have other spellings. Every masker in the process hides them."""

    def __init__(self) -> None:
        self._lasting: dict[str, list[str]] = {}
        self._passing = deque[list[str]](maxlen=_TOKENS_KEPT)

    def add(self, secret: str, *, lasting: bool = False) -> None:
        if not is_plain(secret) and secret not in self:
            in_json = json.dumps(secret)[1:-1]
            in_urls = quote(secret, safe=""), quote_plus(secret)
            spellings = [*dict.fromkeys([secret, in_json, in_json.replace("/", r"\/"), *in_urls])]
            if lasting:
                self._lasting[secret] = spellings
            else:
                self._passing.append(spellings)

    def __contains__(self, secret: str) -> bool:
        return secret in self._lasting or any(each[0] == secret for each in [*self._passing])

    def mask(self, text: str) -> str:
        for spellings in [*self._lasting.values(), *self._passing]:
            for each in spellings:
                text = text.replace(each, MASK)
        return text


ISSUED = _Issued()


def own_key_variables(manifest: "Manifest") -> set[str]:
    """Those of the providers that its agents call. Another's may well be needed for S3 or for maps."""
    named = {spec.api_key_env for spec in manifest.agents.values() if spec.api_key_env}
    return named.union(*(each.keys + each.further_secrets for each in map(provider_of, manifest.agents.values())))


def withheld_variables(manifest: "Manifest") -> set[str]:
    """The variables that no MCP server or peer may have: with one, it could spend or act outside the run's rules."""
    usual = {"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", *TOKEN_VARIABLES}
    return own_key_variables(manifest) | usual


class Masker(KeyMasker):
    def __init__(self, manifest: "Manifest") -> None:
        super().__init__()
        secret = own_key_variables(manifest) | set(filter(_SECRET_VARIABLE.search, os.environ))
        for server in manifest.mcp_servers.values():
            self.add(server.env)
        for remote in (*manifest.mcp_servers.values(), *manifest.peers.values()):
            secret.update(remote.secret_variables)
        secret.update(filter(None, [manifest.web.key_env]))
        secret.update(name for each in manifest.notify for name in (each.url_env, each.secret_env) if name)
        self.add(secret)
        for name in sorted(secret.difference(PROVIDER_KEYS)):
            if is_plain(value := os.environ.get(name, "").strip()) and len(value) >= _WORTH_A_WORD_CHARS:
                _say_unmasked(name)

    def openings(self) -> tuple[set[str], set[str]]:
        """The first characters of the secrets that are one word, and the starts of those that run on past a space."""
        words = {each for each in self._values if re.fullmatch("[!-~]+", each)}
        starts = {each[:4] for each in (*_OPENINGS.split(), CLAIM_KEY_PREFIX, *words)}
        return starts, {"-----BEGIN", *(each[:8] for each in self._values if each not in words)}

    def mask(self, text: str) -> str:
        """Lines keep their numbers, and JSON stays JSON."""
        text = super().mask(ISSUED.mask(text))
        for shape in SHAPES.values():
            text = shape.sub(_hide, text)
        return text


@functools.cache
def _say_unmasked(name: str) -> None:
    log.warning("%s holds a short or plain word, so it is not masked from models: that would garble other text.", name)


def _is_secret(match: re.Match[str]) -> bool:
    """Whether what has one of the shapes is more than a slug or an example."""
    groups = match.groupdict()
    if "user" in groups:
        return not (is_plain(groups["value"]) and groups["value"].lower() in (groups["user"], *_EXAMPLE_PASSWORDS))
    return looks_random(groups["random"]) if "random" in groups else True


def _hide(match: re.Match[str]) -> str:
    if not _is_secret(match):
        return match[0]
    if "value" not in match.re.groupindex:
        return MASK
    if match["value"] is None:
        return match[0]
    start, end = match.span("value")
    return match.string[match.start() : start] + cover(match["value"]) + match.string[end : match.end()]
