"""The gateway's one exception handler. Whatever went wrong becomes a refusal, in the shape that its caller can read."""

import json
import math
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from agents_run.serving.statuses import CHALLENGE, status_of
from agents_run.spend.proxy.problems import Problem, provider_in
from felix_broker.core.errors import Refused, Unavailable

HANDLED = (Refused, Unavailable, HTTPException, RequestValidationError, ClientDisconnect, Exception)
"""Each by name, because what is caught only as an `Exception` is also logged as a fault."""

_HEADERS = {401: CHALLENGE, 503: {"Retry-After": "5"}}
_OAUTH_ERRORS = {401: "invalid_token", 503: "temporarily_unavailable"}
_OPENAI_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    429: "rate_limit_error",
}
_OPENAI_ROUTES = ("/chat/completions", "/responses", "/models")
_JSON_RPC_INVALID_REQUEST = -32600
_NOT_JSON = "The body must be a JSON object."


class TurnRefused(Refused):
    """A turn has ended without an answer."""

    def __init__(self, code: str, message: str, details: dict[str, Any], headers: dict[str, str]) -> None:
        super().__init__(code, message, details)
        self.headers = headers


async def error_response(request: Request, error: Exception) -> Response:
    refusal, path = _as_refusal(error), request.scope["path"]
    if path.startswith("/proxy/"):
        return Problem.of(refusal).response(provider_in(path))
    if isinstance(error, HTTPException) and error.status_code == 404 and path.endswith(_OPENAI_ROUTES):
        refusal = Refused("not_found", f"{refusal.message} An OpenAI client's base URL is the gateway's with /v1.")
    status = status_of(refusal)
    headers = _HEADERS.get(status, {}) | (error.headers if isinstance(error, TurnRefused) else {})
    if isinstance(error, HTTPException):
        status, headers = error.status_code, dict(error.headers or {})
    if status == 403 and (scopes := refusal.details.get("scopes")):
        headers["WWW-Authenticate"] = f'Bearer realm="felix", error="insufficient_scope", scope="{" ".join(scopes)}"'
    if status == 429:
        headers["Retry-After"] = str(math.ceil(refusal.details.get("retry_ms", 1_000) / 1000))
    # OpenAI's SDK would try a turn twice more, and pay for it twice more.
    if path.startswith("/v1/") and status != 429 and refusal.code != "unavailable":
        headers["x-should-retry"] = "false"
    body = _for_mcp(refusal, status) if path == "/mcp" else error_body(path, refusal)
    # Escaped, since a message may quote half of a surrogate pair.
    return Response(json.dumps(body), status, headers, "application/json")


def error_body(path: str, error: Exception) -> dict[str, Any]:
    refusal = _as_refusal(error)
    if not path.startswith("/v1/"):
        return {"error": {"code": refusal.code, "message": refusal.message, "details": refusal.details}}
    status = status_of(refusal)
    kind = _OPENAI_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    code = "model_not_found" if status == 404 and "service" in refusal.details else refusal.code
    return {"error": {"message": refusal.message, "type": kind, "param": refusal.details.get("field"), "code": code}}


def _for_mcp(refusal: Refused, status: int) -> dict[str, object]:
    """MCP clients show a fault in the message if it has JSON-RPC's form, and any other if it has OAuth's."""
    if status in (400, 413):
        return {"jsonrpc": "2.0", "id": None, "error": {"code": _JSON_RPC_INVALID_REQUEST, "message": refusal.message}}
    return {"error": _OAUTH_ERRORS.get(status, refusal.code), "error_description": refusal.message}


def _as_refusal(error: Exception) -> Refused:
    match error:
        case Refused():
            return error
        case Unavailable():
            return Refused("unavailable", str(error))
        case RequestValidationError():
            return _wrong_field(error)
        case HTTPException(status_code=404):
            return Refused("not_found", "The gateway has no such route. Check the path.")
        case HTTPException(status_code=405, headers={"Allow": allowed}):
            return Refused("invalid", f"This route takes only {allowed}.")
        case HTTPException():
            return Refused("invalid", f"{error.detail}.")
        case ClientDisconnect():
            return Refused("invalid", "The request broke off.")
        case _:
            return Refused("internal", "The gateway failed on this request. The broker's log has the cause.")


def _wrong_field(error: RequestValidationError) -> Refused:
    # A misspelt field also shows as a missing one, and the misspelling is the better clue.
    problem = min(error.errors(), key=lambda each: each["type"] == "missing")
    field = ".".join(str(part)[:64] for part in problem["loc"][1:7])
    if problem["type"] == "json_invalid" or not field:
        return Refused("invalid", _NOT_JSON)
    return Refused("invalid", f"{field}: {problem['msg'].rstrip('.')}.", {"field": field})
