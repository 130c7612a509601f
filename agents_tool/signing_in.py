"""The terminal's side of the code flow. The gateway talks to the provider, and sends the browser back here."""

import asyncio
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import httpx2
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from agents_run.loopback import direct_to_loopback
from agents_run.serving.server import serving
from felix_broker.core.errors import Refused, Unavailable

_PATIENCE_S = 600
_REQUEST_S = 60


async def sign_in(url: str, show: Callable[[str], None]) -> dict[str, Any]:
    """`show` takes the address at which the person signs in. Gives the token, with whose it is."""
    answered = asyncio.Future[Mapping[str, str]]()

    def hear(given: Mapping[str, str]) -> bool:
        if is_ours := given.get("state") == attempt["state"] and not answered.done():
            answered.set_result(given)
        return is_ours

    async def callback(request: Request) -> Response:
        if hear(request.query_params):
            return PlainTextResponse("You can close this tab, and go back to the terminal.")
        return PlainTextResponse("This is not the sign-in that the terminal waits for.", 400)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with httpx2.AsyncClient(base_url=url, timeout=_REQUEST_S, mounts=direct_to_loopback(url)) as gateway:
            attempt = await _post(gateway, "auth/begin", {"port": listener.getsockname()[1]})
            async with serving(Starlette(routes=[Route("/felix-login", callback)]), listener):
                await asyncio.to_thread(show, attempt["url"])
                given = await _until_answered(answered, hear)
            if "code" not in given:
                reason = given.get("error_description") or given.get("error", "it gave no code")
                raise Refused("denied", f"The provider did not sign you in: {reason[:300]}.")
            proof = {"code": given["code"], "verifier": attempt["verifier"], "nonce": attempt["nonce"]}
            return await _post(gateway, "auth/token", proof)


async def _until_answered(
    answered: "asyncio.Future[Mapping[str, str]]", hear: Callable[[Mapping[str, str]], bool]
) -> Mapping[str, str]:
    """A browser on another machine cannot reach this one, so its last address may be pasted."""

    def pasted() -> None:
        if not (line := sys.stdin.readline()):
            loop.remove_reader(0)
        with suppress(ValueError):
            hear(dict(parse_qsl(urlsplit(line.strip()).query)))

    loop = asyncio.get_running_loop()
    # It refuses a file, such as /dev/null.
    with suppress(OSError):
        loop.add_reader(0, pasted)
    try:
        return await asyncio.wait_for(answered, _PATIENCE_S)
    except TimeoutError:
        raise Refused("cancelled", f"Nobody signed in within {_PATIENCE_S // 60} minutes. Try again.") from None
    finally:
        loop.remove_reader(0)


async def _post(gateway: httpx2.AsyncClient, path: str, body: Mapping[str, Any]) -> dict[str, Any]:
    try:
        answer = await gateway.post(path, json=body)
        found = dict(answer.json())
        if answer.is_success:
            return found
        raise Refused(found["error"]["code"], found["error"]["message"])
    except httpx2.HTTPError as error:
        advice = " Set SSL_CERT_FILE to its authority's certificate." * ("CERTIFICATE_VERIFY" in str(error))
        raise Unavailable(f"{gateway.base_url} does not answer: {error or type(error).__name__}.{advice}") from None
    except (ValueError, KeyError, TypeError):
        raise Refused("invalid", f"{gateway.base_url} is not a Felix gateway. Give the viewer's address.") from None
