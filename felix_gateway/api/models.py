"""`/v1/models`: the services that a caller may use."""

from typing import Any

from felix_broker.core.errors import Refused
from felix_gateway.api.callers import Caller, new_router
from felix_gateway.routing import TheBackend

router = new_router("/v1", "OpenAI")


@router.get("/models")
async def model_list(caller: Caller, backend: TheBackend) -> dict[str, Any]:
    return {"object": "list", "data": await _models(caller, backend)}


@router.get("/models/{model}")
async def model_show(caller: Caller, model: str, backend: TheBackend) -> dict[str, Any]:
    for found in await _models(caller, backend):
        if found["id"] == model.lower():
            return found
    raise Refused("not_found", f"There is no service {model[:64]!r}.", {"service": model[:64]})


async def _models(caller: Caller, backend: TheBackend) -> list[dict[str, Any]]:
    async with backend.admin(caller) as admin:
        return [
            {"id": each["service"], "object": "model", "created": each["created_ms"] // 1000, "owned_by": "felix"}
            | {"description": each["goal"]}
            for each in await admin.service_list()
        ]
