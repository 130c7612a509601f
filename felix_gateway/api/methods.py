"""`POST /api/v1/runs/RUN/METHOD`: a route for each method of the client, made from its signature.

A worker over HTTP has no process that could keep its session alive, so the gateway does, as it does at `/mcp`.
"""

import asyncio
import copy
import inspect
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Depends
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from agents_run.serving.statuses import blaming_the_token
from felix_broker.client.admin import Admin
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Claim, Page
from felix_broker.client.dicts import RunListing
from felix_broker.client.paths import repository_keys
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_gateway.api.callers import AnAdmin, NameInPath, new_router
from felix_gateway.api.hanging_up import unless_hung_up
from felix_gateway.api.signatures import answer_of, arguments_of, plain
from felix_gateway.auth import Principal
from felix_gateway.backend import Backend
from felix_gateway.routing import Accepts, TheBackend

router = new_router("/api/v1/runs", "Runs")

_ADVICE = "Send `Authorization: Bearer TOKEN`, with a token from `agents-tool agent add`, or an admin's."
_BODY_BYTES = limits.ARTIFACT_BYTES
_ITEMS = 2_000
_NOT_FOR_HTTP = ("open", "close", "call", "run_import", "export_commits", "export_artifact", "thread_delete")
_IN_A_SESSION = (
    "task_claim",
    "task_complete",
    "task_fail",
    "task_release",
    "task_extend",
    "lease_take",
    "lease_release",
)
_STILL_HERE_S = 0.5

Member = Annotated[Principal, Depends(Accepts(("agent", "runtime", "admin"), _ADVICE, _BODY_BYTES))]
AWorker = Annotated[Principal, Depends(Accepts(("agent",), _ADVICE))]


@router.get("")
async def run_list(caller: AnAdmin, backend: TheBackend) -> list[RunListing]:
    async with backend.admin(caller) as admin:
        return await admin.run_list()


@router.post("/{run}/heartbeat")
async def heartbeat(caller: AWorker, run: NameInPath, backend: TheBackend) -> dict[str, Any]:
    """From the first of these on, a worker that sends nothing for `ttl_ms` is let go. Gives what it still holds."""
    async with _client(backend, caller, run, in_session=True) as client:
        ttl_ms = (await client.call("join"))["ttl_ms"]
        await client.session.beat(ttl_ms / 1000)
        backend.callers.heard(caller.token, idle_s=ttl_ms / 1000)
        return {"ttl_ms": ttl_ms, "tasks": [each.task for each in client.session.claims.values()]}


@router.post("/{run}/leave")
async def leave(caller: AWorker, run: NameInPath, backend: TheBackend) -> dict[str, Any]:
    """Hands back all that the worker holds, without using an attempt."""
    _require_own(caller, run)
    await backend.callers.dismiss(caller.token)
    return {}


def _require_own(caller: Principal, run: str) -> None:
    if run.lower() != caller.identity.run:
        raise Refused("denied", f"This token is for run {caller.identity.run}, not for {run!r}.", {"run": run})


@asynccontextmanager
async def _client(backend: Backend, caller: Principal, run: str, *, in_session: bool) -> AsyncIterator[Agent]:
    """An admin is the run's operator."""
    token = caller.token
    if caller.kind == "admin":
        async with backend.admin(caller) as admin:
            token = await admin.operator_token(run, expires_s=60)
    else:
        _require_own(caller, run)
    staying = asyncio.create_task(_stay(backend, token))
    try:
        if in_session and caller.kind == "agent":
            async with blaming_the_token():
                held = await backend.callers.admit(token)
            client = copy.copy((await held.caller()).agent)
            client._load_texts = True
            yield client
        else:
            async with backend.attached(token) as client:
                client.lease_keys = repository_keys
                yield client
    finally:
        staying.cancel()


async def _stay(backend: Backend, token: str) -> None:
    """A call that waits is a sign of life for as long as it lasts."""
    while True:
        backend.callers.heard(token)
        await asyncio.sleep(_STILL_HERE_S)


async def _result(method: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    if not inspect.isasyncgenfunction(method):
        return await method(**arguments)
    items = []
    async for item in method(**arguments):
        items.append(item)
        if len(items) == _ITEMS:
            break
    return items


def _add_route(name: str, method: Callable[..., Any], *, of_admin: bool) -> None:
    model = arguments_of(method, without=("run", "follow"))
    is_optional = not any(field.is_required() for field in model.model_fields.values())
    has_fence = "fence" in model.model_fields and name.startswith("task_")

    async def call(caller: Principal, run: str, backend: Backend, request: Request, body: BaseModel | None) -> Response:
        arguments = {field: getattr(body, field) for field in (body.model_fields_set if body else ())}
        if has_fence and (fence := arguments.pop("fence", None)) is not None and isinstance(arguments["task"], str):
            arguments["task"] = Claim({"task": arguments["task"], "fence": fence})
        opening = (
            backend.admin(caller)
            if of_admin
            else _client(backend, caller, run, in_session=name.startswith(_IN_A_SESSION))
        )
        async with opening as client:
            arguments |= {"run": run} if of_admin else {}
            result = await unless_hung_up(request.receive, _result(getattr(client, name), arguments))
        return JSONResponse(plain(result), headers=_cursor(result))

    hints = {"caller": AnAdmin if of_admin else Member, "run": NameInPath, "backend": TheBackend, "request": Request}
    parameters = [
        inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY, annotation=hint) for each, hint in hints.items()
    ]
    body = {"annotation": model | None, "default": None} if is_optional else {"annotation": model}
    parameters.append(inspect.Parameter("body", inspect.Parameter.KEYWORD_ONLY, **body))
    vars(call)["__signature__"] = inspect.Signature(parameters)
    described = {"name": name, "description": inspect.getdoc(method) or "", "response_model": answer_of(method)}
    router.add_api_route(f"/{{run}}/{name}", call, methods=["POST"], **described)


def _cursor(result: object) -> dict[str, str]:
    """As JSON, which is ASCII whatever the cursor holds."""
    return (
        {"x-felix-cursor": json.dumps(result.cursor)} if isinstance(result, Page) and result.cursor is not None else {}
    )


for _kind in (Agent, Admin):
    for _name, _method in inspect.getmembers(_kind, inspect.isfunction):
        _is_call = inspect.iscoroutinefunction(_method) or inspect.isasyncgenfunction(_method)
        _is_about_a_run = _kind is Agent or list(inspect.signature(_method).parameters)[1:2] == ["run"]
        if _is_call and _is_about_a_run and not _name.startswith("_") and _name not in _NOT_FOR_HTTP:
            _add_route(_name, _method, of_admin=_kind is Admin)
