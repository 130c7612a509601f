"""Where calls go. Nothing in a request can change the address, and only listed headers cross in either direction."""

import os
from dataclasses import dataclass, field

import httpx2
from starlette.requests import Request

from agents_run.proxy.problems import Problem

_DEFAULT_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
_SENT = ("anthropic-version", "anthropic-beta", "openai-beta", "user-agent", "accept", "x-app", "x-claude-code-")
_RETURNED = ("content-type", "retry-after", "x-should-retry", "request-id", "x-request-id")
_RATE_LIMITS = ("anthropic-ratelimit-", "x-ratelimit-")


@dataclass(frozen=True)
class Upstream:
    provider: str
    url: str
    key: str = field(repr=False)

    @classmethod
    def configured(cls, provider: str) -> "Upstream":
        url_name, key_name = f"FELIX_PROXY_{provider.upper()}_URL", f"{provider.upper()}_API_KEY"
        url, key = os.environ.get(url_name, "").strip().rstrip("/"), os.environ.get(key_name, "").strip()
        restart = "Set it, then run `agents-tool down` and `agents-tool up`."
        # A server of one's own may need no key.
        if not (url or key) or not (key.isascii() and key.isprintable()):
            raise Problem(503, f"The broker was started without a usable {key_name}. {restart}")
        try:
            address = httpx2.URL(url := url or _DEFAULT_URLS[provider])
        except httpx2.InvalidURL:
            address = httpx2.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise Problem(503, f"The broker's {url_name} is not an http:// or https:// address. {restart}")
        versioned = provider == "openai" and address.path != "/"
        return cls(provider, url if versioned else f"{url.removesuffix('/v1')}/v1", key)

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
        return content.replace(self.key.encode(), b"[masked]") if self.key else content

    def key_problem(self) -> Problem:
        """In place of the provider's own words, which quote part of the key."""
        return Problem(502, f"The provider refused the broker's {self.provider.upper()}_API_KEY. Tell its operator.")


def returned_headers(response: httpx2.Response) -> list[tuple[bytes, bytes]]:
    named = ((name.lower(), value) for name, value in response.headers.raw)
    return [(name, value) for name, value in named if name.decode("latin-1").startswith(_RETURNED + _RATE_LIMITS)]
