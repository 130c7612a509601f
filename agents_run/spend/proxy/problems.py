"""The proxy's own errors, in a shape that both providers' SDKs and their hosts show."""

import json
from typing import Any

from starlette.responses import JSONResponse

from agents_run.serving.statuses import CHALLENGE, status_of
from agents_run.worker.attempts import BudgetOut
from felix_broker.core.errors import Refused, Unavailable

BUDGET_HEADER = "x-felix-budget"
"""On a 402 that a raise would mend: as JSON, the `message`, the budget's `scope` and what the call `needs`."""

_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "invalid_request_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Problem(Exception):
    def __init__(self, status: int, message: str, *, retry: bool = False) -> None:
        self.status, self.message, self.retry = status, message, retry
        self.budget_out: BudgetOut | None = None

    @classmethod
    def of(cls, refusal: "Refused | Unavailable | Problem") -> "Problem":
        if not isinstance(refusal, Refused):
            return refusal if isinstance(refusal, Problem) else cls(503, str(refusal), retry=True)
        status = status_of(refusal)
        problem = cls(status, refusal.message, retry=status in (429, 503))
        problem.budget_out = BudgetOut.of(refusal)
        return problem

    def body(self, provider: str) -> dict[str, Any]:
        error = {"type": _TYPES.get(self.status, "api_error"), "message": f"Felix: {self.message}"}
        if provider == "anthropic":
            return {"type": "error", "error": error}
        return {"error": error | {"param": None, "code": "insufficient_quota" if self.status == 402 else None}}

    def response(self, provider: str) -> JSONResponse:
        headers = {"x-should-retry": str(self.retry).lower()} | (CHALLENGE if self.status == 401 else {})
        if out := self.budget_out:
            headers[BUDGET_HEADER] = json.dumps({"message": str(out), "scope": out.scope, "needs": out.needs})
        return JSONResponse(self.body(provider), self.status, headers)


def provider_in(path: str) -> str:
    return path.removeprefix("/proxy/").partition("/")[0]
