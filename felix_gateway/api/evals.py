"""Datasets and the results of evals in the REST API."""

from typing import Annotated, Any

from fastapi import Depends
from typing_extensions import TypedDict

from felix_broker.core import limits
from felix_broker.core.evidence import CaseSpec, DatasetSummary, Deleted, EvalResult, EvalSummary
from felix_gateway.api.callers import ADMIN_ADVICE, AnAdmin, NameInPath, new_router
from felix_gateway.auth import Principal
from felix_gateway.routing import Accepts, JsonBody, TheBackend

router = new_router("/api/v1", "Evals")

Uploader = Annotated[Principal, Depends(Accepts(("admin",), ADMIN_ADVICE, limits.DATASET_BYTES))]


class Cases(JsonBody):
    cases: list[dict[str, Any]]
    """The broker checks them, and names what is wrong."""


class Dataset(TypedDict):
    cases: list[CaseSpec]


@router.get("/evals")
async def eval_list(caller: AnAdmin, backend: TheBackend) -> list[EvalSummary]:
    """The newest first."""
    async with backend.admin(caller) as admin:
        return await admin.eval_list()


@router.get("/evals/{eval_id}")
async def eval_get(caller: AnAdmin, eval_id: str, backend: TheBackend) -> EvalResult:
    async with backend.admin(caller) as admin:
        return await admin.eval_get(eval_id)


@router.delete("/evals/{eval_id}")
async def eval_delete(caller: AnAdmin, eval_id: str, backend: TheBackend) -> Deleted:
    """Its runs stay."""
    async with backend.admin(caller) as admin:
        return await admin.eval_delete(eval_id)


@router.get("/datasets")
async def dataset_list(caller: AnAdmin, backend: TheBackend) -> list[DatasetSummary]:
    async with backend.admin(caller) as admin:
        return await admin.dataset_list()


@router.get("/datasets/{dataset}")
async def dataset_get(caller: AnAdmin, dataset: NameInPath, backend: TheBackend) -> Dataset:
    async with backend.admin(caller) as admin:
        return {"cases": await admin.dataset_get(dataset)}


@router.put("/datasets/{dataset}")
async def dataset_put(caller: Uploader, dataset: NameInPath, backend: TheBackend, body: Cases) -> DatasetSummary:
    """Takes the place of the cases that it has."""
    async with backend.admin(caller) as admin:
        return await admin.dataset_put(dataset, body.cases)


@router.post("/datasets/{dataset}")
async def dataset_add(caller: Uploader, dataset: NameInPath, backend: TheBackend, body: Cases) -> DatasetSummary:
    """Adds to the cases that it has."""
    async with backend.admin(caller) as admin:
        return await admin.dataset_put(dataset, body.cases, append=True)


@router.delete("/datasets/{dataset}")
async def dataset_delete(caller: AnAdmin, dataset: NameInPath, backend: TheBackend) -> Deleted:
    async with backend.admin(caller) as admin:
        return await admin.dataset_delete(dataset)
