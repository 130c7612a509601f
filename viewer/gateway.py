"""The HTTP face of a broker."""

from collections.abc import Callable

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route


def create_app(healthy: Callable[[], bool]) -> Starlette:
    async def healthz(_: Request) -> JSONResponse:
        ok = healthy()
        return JSONResponse({"ok": ok}, status_code=200 if ok else 503)

    return Starlette(routes=[Route("/healthz", healthz)])
