"""The metered client, for an SDK that takes only httpx's and not httpx2's."""

from collections.abc import AsyncIterator

import httpx
import httpx2

from agents_run.model.wire import MeteredClient


def as_httpx(http: MeteredClient) -> httpx.AsyncClient:
    """It holds no connection of its own, so it needs no closing."""
    return httpx.AsyncClient(transport=_Transport(http), timeout=httpx.Timeout(**http.timeout.as_dict()))


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, http: MeteredClient) -> None:
        self._http = http

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        url, headers, content = str(request.url), request.headers.raw, await request.aread()
        same = httpx2.Request(request.method, url, headers=headers, content=content, extensions=request.extensions)
        try:
            response = await self._http.send(same, stream=True)
        except httpx2.TimeoutException as error:
            raise httpx.TimeoutException(str(error)) from error
        return httpx.Response(response.status_code, headers=response.headers.raw, stream=_Body(response))


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._response.aiter_bytes()

    async def aclose(self) -> None:
        await self._response.aclose()
