"""Puts the API together, with the document that describes it."""

import asyncio
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from felix_gateway.api import chat, evals, memory, methods, models, people, responses, services, threads
from felix_gateway.backend import Backend
from felix_gateway.routing import new_app

_ROUTERS = [
    chat.router,
    responses.router,
    models.router,
    threads.router,
    services.router,
    memory.router,
    evals.router,
    people.router,
    methods.router,
]
_DESCRIPTION = "Services, their threads and schedules, memory, evals, people, and every method of a run's client."
_TEXT = {"type": "string"}
_REFUSAL = {
    "type": "object",
    "required": ["error"],
    "properties": {
        "error": {"type": "object", "required": ["message"], "properties": {"code": _TEXT, "message": _TEXT}}
    },
}


def create_api(backend: Backend) -> FastAPI:
    app = new_app(backend, [])
    for router in _ROUTERS:
        app.include_router(router)
    describe = cache(lambda: _document(app))

    async def document(_: Request) -> Response:
        return JSONResponse(await asyncio.to_thread(describe))

    app.add_route("/openapi.json", document, include_in_schema=False)
    return app


def _document(app: FastAPI) -> dict[str, Any]:
    document = get_openapi(
        title="felix-agents", version=version("felix-agents"), description=_DESCRIPTION, routes=app.routes
    )
    refusal = {
        "description": "A refusal",
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}},
    }
    for operation in (each for path in document["paths"].values() for each in path.values()):
        operation["responses"].pop("422", None)
        operation["responses"] |= {"4XX": refusal, "5XX": refusal}
    schemas = document["components"]["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    schemas["Refusal"] = _REFUSAL
    document["components"]["securitySchemes"] = {"bearer": {"type": "http", "scheme": "bearer"}}
    return document | {"security": [{"bearer": []}]}
