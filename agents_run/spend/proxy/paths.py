"""The paths that the proxy takes, and the API at each."""

from starlette.requests import Request

from agents_run.spend.proxy.problems import Problem

FREE = "messages/count_tokens"
_PATHS = {
    "/proxy/anthropic/v1/messages": "messages",
    "/proxy/anthropic/v1/messages/count_tokens": FREE,
    "/proxy/openai/v1/chat/completions": "chat/completions",
    "/proxy/openai/v1/responses": "responses",
    "/proxy/openai/v1/embeddings": "embeddings",
}


def api_of(request: Request) -> str:
    if request.scope["path"] not in _PATHS or request.method != "POST":
        raise Problem(404, f"The proxy takes only POST to {', '.join(_PATHS)}.")
    return _PATHS[request.scope["path"]]
