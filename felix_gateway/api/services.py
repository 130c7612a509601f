"""Services, schedules, approvals and keys in the REST API. All but the list of services take a user or an admin."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import Query
from pydantic import Field

from felix_broker.client.admin import runs_and_waiting_threads
from felix_broker.client.service_dicts import (
    KeySummary,
    NewKey,
    ScheduleState,
    ServiceCard,
    ServiceDeletion,
    ServiceDetails,
    ServiceSummary,
    TurnState,
)
from felix_broker.core.agents import Expiry
from felix_broker.core.commands import MAX_SAFE_INTEGER, Count
from felix_broker.core.errors import Refused
from felix_broker.core.services import Percent
from felix_gateway.api.callers import AnAdmin, Caller, NameInPath, new_router
from felix_gateway.routing import JsonBody, TheBackend

router = new_router("/api/v1", "Services")


class Promotion(JsonBody):
    weight: Percent | None = None
    """Give the canary this percentage of the threads, and do not make it the stable version."""


class Rollback(JsonBody):
    to: Count | None = None


class KeyTerms(JsonBody):
    name: str
    services: list[str] | None = None
    scopes: list[str] | None = None
    daily_microusd: Count | None = None
    rate: Annotated[Count, Field(ge=1)] | None = None
    """Turns a minute."""
    expires_s: Expiry | None = None


@router.get("/services")
async def service_list(caller: Caller, backend: TheBackend) -> list[ServiceSummary] | list[ServiceCard]:
    """A key is told only of its own, and only what they are."""
    async with backend.admin(caller) as admin:
        return await admin.service_list()


@router.get("/services/{service}")
async def service_show(caller: AnAdmin, service: NameInPath, backend: TheBackend) -> ServiceDetails:
    async with backend.admin(caller) as admin:
        return await admin.service_show(service)


@router.delete("/services/{service}")
async def service_delete(caller: AnAdmin, service: NameInPath, backend: TheBackend) -> ServiceDeletion:
    """Cancels its turns, and erases its threads."""
    async with backend.admin(caller) as admin:
        return await admin.service_delete(service)


@router.post("/services/{service}/promote")
async def service_promote(
    caller: AnAdmin, service: NameInPath, backend: TheBackend, body: Promotion | None = None
) -> ServiceDetails:
    async with backend.admin(caller) as admin:
        return await admin.service_promote(service, weight=(body or Promotion()).weight)


@router.post("/services/{service}/rollback")
async def service_rollback(
    caller: AnAdmin, service: NameInPath, backend: TheBackend, body: Rollback | None = None
) -> ServiceDetails:
    async with backend.admin(caller) as admin:
        return await admin.service_rollback(service, to=(body or Rollback()).to)


@router.post("/services/{service}/pause")
async def service_pause(caller: AnAdmin, service: NameInPath, backend: TheBackend) -> ServiceDetails:
    async with backend.admin(caller) as admin:
        return await admin.service_pause(service)


@router.post("/services/{service}/resume")
async def service_resume(caller: AnAdmin, service: NameInPath, backend: TheBackend) -> ServiceDetails:
    async with backend.admin(caller) as admin:
        return await admin.service_resume(service)


@router.get("/schedules")
async def schedule_list(
    caller: AnAdmin,
    backend: TheBackend,
    service: str | None = None,
    from_ms: Annotated[int | None, Query(ge=0, le=MAX_SAFE_INTEGER)] = None,
    count: Annotated[int, Query(ge=1, le=1_000)] = 1,
) -> list[ScheduleState]:
    async with backend.admin(caller) as admin:
        return await admin.schedule_list(service, from_ms=from_ms, count=count)


@router.post("/services/{service}/schedules/{name}/run", status_code=202)
async def schedule_run(caller: AnAdmin, service: NameInPath, name: NameInPath, backend: TheBackend) -> TurnState:
    async with backend.admin(caller) as admin:
        return await admin.schedule_run(service, name)


@router.post("/services/{service}/schedules/{name}/pause")
async def schedule_pause(caller: AnAdmin, service: NameInPath, name: NameInPath, backend: TheBackend) -> ScheduleState:
    async with backend.admin(caller) as admin:
        return await admin.schedule_pause(service, name)


@router.post("/services/{service}/schedules/{name}/resume")
async def schedule_resume(caller: AnAdmin, service: NameInPath, name: NameInPath, backend: TheBackend) -> ScheduleState:
    async with backend.admin(caller) as admin:
        return await admin.schedule_resume(service, name)


@router.get("/approvals")
async def approvals_waiting(caller: AnAdmin, backend: TheBackend) -> list[dict[str, Any]]:
    """In every run and thread, each with its `run`. Decide one with `POST /api/v1/runs/RUN/approval_decide`."""
    found = []
    async with backend.admin(caller) as admin:
        for run in await runs_and_waiting_threads(admin):
            # One that has just been deleted has none.
            with suppress(Refused):
                if run["waiting"]["approvals"] or run["waiting"]["questions"]:
                    async with backend.attached(await admin.operator_token(run["run"], expires_s=60)) as operator:
                        found += [
                            {"run": run["run"]} | vars(each) for each in await operator.approval_list(pending=True)
                        ]
    return found


@router.get("/keys")
async def key_list(caller: AnAdmin, backend: TheBackend) -> list[KeySummary]:
    async with backend.admin(caller) as admin:
        return await admin.key_list()


@router.post("/keys", status_code=201)
async def key_create(caller: AnAdmin, body: KeyTerms, backend: TheBackend) -> NewKey:
    async with backend.admin(caller) as admin:
        return await admin.key_create(**body.model_dump())


@router.delete("/keys/{name}")
async def key_revoke(caller: AnAdmin, name: NameInPath, backend: TheBackend) -> KeySummary:
    async with backend.admin(caller) as admin:
        return await admin.key_revoke(name)
