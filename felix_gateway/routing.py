"""What a route is made of: a router of `AuthenticatedRoute`s, and an `Accepts` that gives it its `Principal`."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.routing import APIRoute
from pydantic import ConfigDict
from starlette.datastructures import MutableHeaders
from starlette.routing import BaseRoute

from agents_run.serving.requests import limited, tokens_in
from felix_broker.core import limits
from felix_broker.core.commands import Command
from felix_gateway.auth import Principal, authenticate
from felix_gateway.backend import Backend
from felix_gateway.errors import HANDLED, error_response


async def _backend(request: Request) -> Backend:
    backend: Backend = request.app.state.backend
    return backend


TheBackend = Annotated[Backend, Depends(_backend)]


def new_app(backend: Backend, mounts: list[BaseRoute]) -> FastAPI:
    app = FastAPI(
        routes=mounts,
        exception_handlers=dict.fromkeys(HANDLED, error_response),
        # FastAPI's pages of docs load scripts from a CDN, and one variable would make its telemetry export requests.
        openapi_url=None,
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    app.state.backend = backend
    return app


class JsonBody(Command):
    """Built at once: pydantic warns about FastAPI's fields if it meets them only at the first request."""

    model_config = ConfigDict(defer_build=False, use_attribute_docstrings=True)


@dataclass(frozen=True)
class Accepts:
    """A dependency that says who may call a route, and with how large a body."""

    kinds: tuple[str, ...]
    advice: str
    """Tells a caller who is turned away how to get the right token."""
    body_bytes: int = limits.MESSAGE_BYTES

    async def __call__(self, request: Request) -> Principal:
        if "principal" not in request.scope:
            backend = await _backend(request)
            presented = tokens_in(request, api_key="key" in self.kinds)
            request.scope["principal"] = await authenticate(backend, presented, self.kinds, self.advice)
        principal: Principal = request.scope["principal"]
        return principal


class AuthenticatedRoute(APIRoute):
    """FastAPI reads a body before it solves any dependency, and so would buffer and parse a stranger's."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        found = [each.call for each in self.dependant.dependencies if isinstance(each.call, Accepts)]
        if len(found) != 1:
            raise TypeError(f"{self.path} must say who may call it. Give it exactly one `Depends(Accepts(...))`.")

        async def handle_authenticated(request: Request) -> Response:
            await found[0](request)
            if self.body_field:
                # `curl -d` calls it a form. No cookie authenticates, so the label guards against nothing.
                MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            request = limited(request, found[0].body_bytes)
            # Read here, because FastAPI would turn the refusal into a 400.
            await request.body()
            return await handle(request)

        return handle_authenticated
