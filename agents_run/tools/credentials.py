"""The token of an MCP server or a peer. It goes only to the manifest's address, and is taken out of what comes back."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterable

import httpx2

from agents_run.manifest.remote import Remote
from agents_run.manifest.schema import Manifest
from agents_run.tools.secrets import ISSUED, MASK, withheld_variables


def variable_problem(variables: Iterable[str], manifest: Manifest, whom: str, secrets: Collection[str]) -> str | None:
    """`secrets` must not be empty either."""
    for variable in secrets:
        if variable in os.environ and not os.environ[variable].strip():
            return f"the environment variable {variable} is empty. Set it, and run this again"
    for variable in (*variables, *secrets):
        if variable in withheld_variables(manifest):
            return f"{variable} is kept from tools. Give the {whom} a key of its own, by another name"
        if variable not in os.environ:
            return f"the environment variable {variable} is not set. Set it, and run this again"
    return None


def origin_of(url: httpx2.URL | str) -> tuple[str, str, int | None]:
    parsed = httpx2.URL(url)
    return parsed.scheme, parsed.host, parsed.port or {"http": 80, "https": 443}.get(parsed.scheme)


class Credentials(httpx2.Auth):
    """An HTTP client's `auth`, with `scrub` as its hook on responses."""

    def __init__(self, spec: Remote, url: str) -> None:
        self._origin, self._tokens, self._secret = origin_of(url), None, ""
        for variable in spec.secret_variables:
            self._secret = os.environ[variable].strip()
            ISSUED.add(self._secret, lasting=True)
        if spec.oauth:
            from agents_run.tools.oauth import tokens_for

            self._tokens = tokens_for(spec.oauth.model_dump_json(), self._secret)

    async def token(self) -> str:
        """Empty if there is none to send. Raises `NoToken`."""
        return await self._tokens.get() if self._tokens else self._secret

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if origin_of(request.url) != self._origin or not (token := await self.token()):
            yield request
            return
        # So that `scrub` sees the answer as it will be read.
        request.headers.update({"Authorization": f"Bearer {token}", "Accept-Encoding": "identity"})
        if (yield request).status_code == 401 and self._tokens:
            request.headers["Authorization"] = f"Bearer {await self._tokens.get(refused=token)}"
            yield request

    @staticmethod
    async def scrub(response: httpx2.Response) -> None:
        """Before any library has read it, since libraries quote in their logs what they cannot parse."""
        token = response.request.headers.get("authorization", "").removeprefix("Bearer ")
        if token in ISSUED and isinstance(response.stream, httpx2.AsyncByteStream):
            response.stream = _Without(response.stream, token.encode())


class _Without(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, secret: bytes) -> None:
        self._stream, self._secret = stream, secret

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held = b""
        async for chunk in self._stream:
            data = (held + chunk).replace(self._secret, MASK.encode())
            starts = range(max(len(data) - len(self._secret), 0), len(data) + 1)
            cut = next(at for at in starts if self._secret.startswith(data[at:]))
            held = data[cut:]
            yield data[:cut]
        yield held

    async def aclose(self) -> None:
        await self._stream.aclose()
