"""A plugin's calls go through the gateway's own API with somebody's credentials, which the plugin is never given."""

import json
from collections.abc import Mapping

from starlette.types import ASGIApp

from felix_gateway.plugins.process import Api


def acting_with(api: ASGIApp, credentials: Mapping[str, str]) -> Api:
    async def send(method: str, path: str, body: bytes | None) -> tuple[int, bytes]:
        import httpx2

        transport = httpx2.ASGITransport(api, raise_app_exceptions=False)
        try:
            url = f"http://localhost/{path.removeprefix('/')}"
            response = await transport.handle_async_request(
                httpx2.Request(method, url, headers=credentials, content=body)
            )
        except (httpx2.InvalidURL, ValueError) as error:
            return 400, json.dumps({"error": {"code": "invalid", "message": f"That is no request: {error}"}}).encode()
        return response.status_code, await response.aread()

    return send
