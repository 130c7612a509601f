"""The gateway's one exception handler. Whatever went wrong becomes a refusal, in the shape that its caller can read."""

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from agents_run.serving.statuses import CHALLENGE, status_of
from agents_run.spend.proxy.problems import Problem, provider_in
from felix_broker.core.errors import Refused, Unavailable

HANDLED = (Refused, Unavailable, HTTPException, RequestValidationError, ClientDisconnect, Exception)
"""Each by name, because what is caught only as an `Exception` is also logged as a fault."""

_HEADERS = {401: CHALLENGE, 503: {"Retry-After": "5"}}
_OAUTH_ERRORS = {401: "invalid_token", 503: "temporarily_unavailable"}
_JSON_RPC_INVALID_REQUEST = -32600
_NOT_JSON = "The body must be a JSON object."


async def error_response(request: Request, error: Exception) -> Response:
    refusal, path = _as_refusal(error), request.scope["path"]
    if path.startswith("/proxy/"):
        return Problem.of(refusal).response(provider_in(path))
    status = status_of(refusal)
    headers = _HEADERS.get(status)
    if isinstance(error, HTTPException):
        status, headers = error.status_code, dict(error.headers or {})
    if path == "/mcp":
        return JSONResponse(_for_mcp(refusal, status), status, headers)
    facts = {"code": refusal.code, "message": refusal.message, "details": refusal.details}
    return JSONResponse({"error": facts}, status, headers)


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
