"""Gets a page for an agent. Every hop is checked against its hosts, and goes to the very address that was checked."""

import asyncio
import functools
import ssl
import sys
from pathlib import Path
from typing import NamedTuple

import httpx2

from agents_run.manifest.network import Hosts
from agents_run.sandbox.dialing import CONNECT_S, NotAllowed, addresses
from agents_run.tools.tool import ToolError
from felix_broker.core import limits

PAGE_BYTES = 5 * limits.MIB
REDIRECTS = 10
_HEADERS = {
    "user-agent": "felix-agents",
    "accept": "text/html, text/markdown, text/plain;q=0.9, */*;q=0.5",
    "accept-encoding": "identity",
}
_TEXT_TYPES = ("text/", "json", "xml", "javascript", "yaml", "toml")


class Page(NamedTuple):
    url: str
    title: str
    text: str


async def fetch(hosts: Hosts, given: str) -> Page:
    url = web_address(given)
    for _ in range(REDIRECTS + 1):
        response, body = await _get(hosts, url)
        if not response.has_redirect_location:
            return await _read(str(url), response, body)
        url = web_address(response.headers["location"], url)
    raise ToolError("provider_error", f"The page redirects more than {REDIRECTS} times.")


def web_address(given: str, base: httpx2.URL | None = None) -> httpx2.URL:
    try:
        url = base.join(given) if base else httpx2.URL(given.strip())
    except httpx2.InvalidURL as error:
        raise ToolError("invalid_arguments", f"url: {error}") from None
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 80) < 2**16:
        subject = "The page redirects to what is not" if base else "url: it must be"
        raise ToolError(
            "permission_denied" if base else "invalid_arguments", f"{subject} an http:// or https:// address."
        )
    return url.copy_with(userinfo=b"")


async def _get(hosts: Hosts, url: httpx2.URL) -> tuple[httpx2.Response, bytes]:
    host = url.raw_host.decode()
    try:
        *others, last = await addresses(hosts, host, url.port or (443 if url.scheme == "https" else 80))
        for address in others:
            try:
                return await _get_from(address, url)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await _get_from(last, url)
    except NotAllowed as refusal:
        raise ToolError("permission_denied", str(refusal)) from None
    except (OSError, httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ToolError("transport_unavailable", f"{host} gave no page: {error or type(error).__name__}") from None


async def _get_from(address: str, url: httpx2.URL) -> tuple[httpx2.Response, bytes]:
    # A transport and not a client, which would obey HTTP_PROXY, keep cookies and build the next request itself.
    request = httpx2.Request(
        "GET",
        url.copy_with(host=address),
        headers=_HEADERS | {"host": url.netloc.decode()},
        extensions={
            "sni_hostname": url.raw_host.decode(),
            "timeout": httpx2.Timeout(None, connect=CONNECT_S).as_dict(),
        },
    )
    async with httpx2.AsyncHTTPTransport(verify=_trust(), trust_env=False) as transport:
        response, body = await transport.handle_async_request(request), bytearray()
        response.request = request
        try:
            if not response.has_redirect_location:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > PAGE_BYTES:
                        raise ToolError("invalid_arguments", f"The page is larger than {PAGE_BYTES:,} bytes.")
        finally:
            await response.aclose()
    return response, bytes(body)


@functools.cache
def _trust() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


async def _read(url: str, response: httpx2.Response, body: bytes) -> Page:
    if not response.is_success:
        code = "rate_limited" if response.status_code == 429 else "provider_error"
        raise ToolError(code, f"{url} answered with the status {response.status_code}.")  # type: ignore[arg-type]
    kind = response.headers.get("content-type", "text/html").partition(";")[0].strip().lower()
    if "html" in kind:
        title, _, text = (await _converted(url, body, response.charset_encoding)).partition("\n")
        return Page(url, title, text)
    if not any(each in kind for each in _TEXT_TYPES):
        raise ToolError("invalid_arguments", f"{url} is {kind[:100]}, and only pages and text can be read.")
    return Page(url, "", body.decode(response.encoding or "utf-8", errors="replace").removeprefix("\ufeff"))


async def _converted(url: str, body: bytes, charset: str | None) -> str:
    command = [sys.executable, "-P", str(Path(__file__).with_name("page_text.py")), url, *filter(None, [charset])]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=pipe)
    try:
        text, errors = await process.communicate(body)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2][:200]
        raise ToolError("provider_error", f"The page's HTML could not be read: {cause}")
    return text.decode()
