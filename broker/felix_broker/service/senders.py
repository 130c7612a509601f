"""One try at handing an event to a webhook or a command. Each gives what went wrong, or None."""

import asyncio
import base64
import contextlib
import functools
import hmac
import html
import ipaddress
import json
import logging
import os
import signal
import ssl
import subprocess
import tempfile
import time
from typing import Any

import httpx2

from felix_broker.core import limits
from felix_broker.core.notifying import signing_key
from felix_broker.core.wording import excerpt

_POLL_S = 0.02
_STDERR_BYTES = 200

# It would write each address, which may be a secret, into the broker's log.
logging.getLogger("httpx2").setLevel(logging.WARNING)


async def send(target: dict[str, Any], event: dict[str, Any]) -> str | None:
    try:
        async with asyncio.timeout(limits.DELIVERY_S):
            return await (_post(target, event) if "url" in target else _run(target, event))
    except TimeoutError:
        return f"It did not finish within {limits.DELIVERY_S} s."
    # A SOCKS proxy in the environment takes a package that may be missing.
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, ImportError) as error:
        cause = excerpt(str(error) or type(error).__name__)
        return f"It could not be {'reached' if 'url' in target else 'started'}: {cause}."


async def _post(webhook: dict[str, Any], event: dict[str, Any]) -> str | None:
    """Follows no redirect, and reads no more of the answer than its status."""
    # Slack reads <!channel> and <url|words> in a text as markup.
    body = json.dumps(event | {"text": html.escape(event["text"], quote=False)}).encode()
    sent_at = str(int(time.time()))
    headers = {"content-type": "application/json", "webhook-id": event["id"], "webhook-timestamp": sent_at}
    if secret := webhook.get("secret"):
        signature = hmac.digest(signing_key(secret), f"{event['id']}.{sent_at}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    trust, by_proxy = await asyncio.to_thread(_trust), not _is_loopback(httpx2.URL(webhook["url"]).host)
    async with (
        httpx2.AsyncClient(verify=trust, trust_env=by_proxy, timeout=None) as client,
        client.stream("POST", webhook["url"], content=body, headers=headers) as response,
    ):
        return None if response.is_success else f"It answered with the status {response.status_code}."


@functools.cache
def _trust() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.rpartition(".")[2] == "localhost"


async def _run(program: dict[str, Any], event: dict[str, Any]) -> str | None:
    env = program["env"] | {"FELIX_EVENT": event["event"], "FELIX_RUN": event["run"] or "", "FELIX_TEXT": event["text"]}
    # Files and not pipes, so that a program which reads nothing or leaves a child behind holds nothing up.
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
        stdin.write(json.dumps(event).encode() + b"\n")
        stdin.seek(0)
        streams: dict[str, Any] = {"stdin": stdin, "stdout": subprocess.DEVNULL, "stderr": stderr}
        process = subprocess.Popen(
            program["command"], cwd=program["folder"], env=env, start_new_session=True, **streams
        )
        try:
            while process.poll() is None:
                await asyncio.sleep(_POLL_S)
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        stderr.seek(max(stderr.seek(0, os.SEEK_END) - _STDERR_BYTES, 0))
        said = " ".join(stderr.read(_STDERR_BYTES).decode(errors="replace").split())
    return f"It exited with {process.returncode}{f': {said}' if said else '.'}" if process.returncode else None
