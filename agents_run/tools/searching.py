"""Asks the search service that the manifest names. That is the user's own choice, so it may be at a private address."""

from typing import Any, NamedTuple

import httpx2

from agents_run.loopback import direct_to_loopback
from agents_run.manifest.providers import from_environment
from agents_run.manifest.schema import Web
from agents_run.tools.tool import ToolError

_EXA_URL = "https://api.exa.ai"
_EXCERPT_CHARS = 500


class Hit(NamedTuple):
    title: str
    url: str
    date: str
    excerpt: str


def key_variable(web: Web) -> str | None:
    return web.key_env or ("EXA_API_KEY" if web.search == "exa" else None)


async def search(web: Web, query: str, count: int) -> list[Hit]:
    url, key = (
        (web.url or _EXA_URL).rstrip("/").removesuffix("/search") + "/search",
        from_environment(key_variable(web) or ""),
    )
    try:
        async with httpx2.AsyncClient(mounts=direct_to_loopback(url), timeout=None) as client:
            if web.search == "exa":
                asked = {"query": query, "numResults": count, "contents": {"text": {"maxCharacters": _EXCERPT_CHARS}}}
                response = await client.post(url, json=asked, headers={"x-api-key": key})
            else:
                headers = {"authorization": f"Bearer {key}"} if key else {}
                response = await client.get(url, params={"q": query, "format": "json"}, headers=headers)
    except httpx2.HTTPError as error:
        raise ToolError(
            "transport_unavailable", f"The search service cannot be reached ({type(error).__name__})."
        ) from None
    if not response.is_success:
        raise _failure(web, response.status_code)
    try:
        return [_hit(each) for each in response.json()["results"] if each.get("url")][:count]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ToolError("provider_error", f"The answer from {url} is not a list of search results.") from None


def _hit(result: dict[str, Any]) -> Hit:
    def line(*names: str) -> str:
        return " ".join(str(next(filter(None, map(result.get, names)), "")).split())[:_EXCERPT_CHARS]

    return Hit(
        line("title", "url"), "".join(str(result["url"]).split()), line("publishedDate")[:10], line("content", "text")
    )


def _failure(web: Web, status: int) -> ToolError:
    advice = ""
    if web.search == "searxng" and status == 403:
        advice = " Add `json` to `search.formats` in SearXNG's settings.yml."
    elif status in (401, 403):
        advice = f" Check the key in {key_variable(web) or '`web.key_env`'}."
    return ToolError(
        "rate_limited" if status == 429 else "provider_error", f"The search service answered {status}.{advice}"
    )
