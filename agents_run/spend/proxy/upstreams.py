"""Where calls go. Nothing in a request can change the address, and only listed headers cross in either direction."""

import os
import ssl
from contextlib import suppress
from dataclasses import dataclass, field

import httpx2
from starlette.requests import Request

from agents_run.loopback import direct_to_loopback
from agents_run.spend.proxy.problems import Problem
from felix_broker.client.masking import is_plain

_DEFAULT_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
_SENT = ("anthropic-version", "anthropic-beta", "openai-beta", "user-agent", "accept", "x-app", "x-claude-code-")
_RETURNED = ("content-type", "retry-after", "x-should-retry", "request-id", "x-request-id")
_RATE_LIMITS = ("anthropic-ratelimit-", "x-ratelimit-")


@dataclass(frozen=True)
class Upstream:
    provider: str
    url: str
    key: str = field(repr=False)
    owner: str
    """Whose environment the address and the key are from."""
    party = "The provider"

    @classmethod
    def configured(cls, provider: str, owner: str) -> "Upstream":
        url_name, key_name = f"FELIX_PROXY_{provider.upper()}_URL", f"{provider.upper()}_API_KEY"
        url, key = os.environ.get(url_name, "").strip().rstrip("/"), os.environ.get(key_name, "").strip()
        again = "run `agents-tool down` and `agents-tool up`" if owner == "broker" else "resume the swarm"
        restart = f"Set it, then {again}."
        # A server of one's own may need no key.
        if not (url or key) or not (key.isascii() and key.isprintable()):
            raise Problem(503, f"The {owner} was started without a usable {key_name}. {restart}")
        try:
            address = httpx2.URL(url := url or _DEFAULT_URLS[provider])
        except httpx2.InvalidURL:
            address = httpx2.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise Problem(503, f"The {owner}'s {url_name} is not an http:// or https:// address. {restart}")
        versioned = provider == "openai" and address.path != "/"
        return cls(provider, url if versioned else f"{url.removesuffix('/v1')}/v1", key, owner)

    def request(self, path: str, asked: Request, content: bytes) -> httpx2.Request:
        headers = [(name, value) for name, value in asked.headers.raw if name.decode("latin-1").startswith(_SENT)]
        headers = [(name, value) for name, value in headers if name != b"accept-encoding"]
        headers.append((b"content-type", b"application/json"))
        if key := self.key.encode():
            headers.append(
                (b"x-api-key", key) if self.provider == "anthropic" else (b"authorization", b"Bearer " + key)
            )
        query = "?beta=true" if asked.query_params.get("beta") == "true" else ""
        return httpx2.Request("POST", f"{self.url}/{path}{query}", headers=headers, content=content)

    def masked(self, content: bytes) -> bytes:
        return content if is_plain(self.key) else content.replace(self.key.encode(), b"[masked]")

    def key_problem(self) -> Problem | None:
        """In place of the provider's own words, which quote part of the key."""
        key_name = f"{self.provider.upper()}_API_KEY"
        return Problem(502, f"The provider refused the {self.owner}'s {key_name}. Tell its operator.")


def http_client(*urls: str, verify: ssl.SSLContext | bool = True) -> httpx2.AsyncClient:
    """For the configured upstreams and these."""
    mounts = direct_to_loopback(*urls)
    for provider in _DEFAULT_URLS:
        with suppress(Problem):
            mounts |= direct_to_loopback(Upstream.configured(provider, "").url)
    limits = httpx2.Limits(max_connections=None)
    return httpx2.AsyncClient(timeout=httpx2.Timeout(600, connect=10), limits=limits, mounts=mounts, verify=verify)


def returned_headers(response: httpx2.Response) -> list[tuple[bytes, bytes]]:
    named = ((name.lower(), value) for name, value in response.headers.raw)
    return [(name, value) for name, value in named if name.decode("latin-1").startswith(_RETURNED + _RATE_LIMITS)]
