"""An admin's methods for datasets and the results of evals."""

from __future__ import annotations

import io
import json
from collections.abc import Mapping, Sequence
from typing import Any, cast

from felix_broker.client import turns, typed
from felix_broker.client.connection import Connection


class EvalMethods(Connection):
    async def dataset_list(self) -> list[typed.DatasetSummary]:
        return list((await self.call("dataset_list"))["datasets"])

    async def dataset_get(self, dataset: str) -> list[typed.CaseSpec]:
        """Its cases."""
        return list(await self._kept("dataset_find", dataset=dataset))

    async def dataset_put(
        self, dataset: str, cases: Sequence[typed.CaseSpec | Mapping[str, Any]], *, append: bool = False
    ) -> typed.DatasetSummary:
        """Takes the place of the cases that it has or, with `append`, adds to them."""
        return cast("typed.DatasetSummary", await self._keep("dataset_put", cases, dataset=dataset, append=append))

    async def dataset_delete(self, dataset: str) -> typed.Deleted:
        return await self._ask("dataset_delete", dataset=dataset)

    async def eval_list(self) -> list[typed.EvalSummary]:
        """The newest first."""
        return list((await self.call("eval_list"))["evals"])

    async def eval_get(self, eval_id: str) -> typed.EvalResult:
        return cast("typed.EvalResult", await self._kept("eval_find", eval=eval_id))

    async def eval_delete(self, eval_id: str) -> typed.Deleted:
        """Its runs stay."""
        return await self._ask("eval_delete", eval=eval_id)

    async def _keep(self, op: str, content: object, **arguments: Any) -> dict[str, Any]:
        text = json.dumps(self.masker.mask_all(content))
        return await turns.send_content(self, op, io.BytesIO(text.encode()), **arguments)

    async def _kept(self, op: str, **arguments: str) -> Any:
        return json.loads(await turns.files_of(self, (await self.call(op, **arguments))["ref"]))
