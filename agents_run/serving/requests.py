"""Reads the tokens that a request presents, and a body of bounded size."""

from starlette.requests import Request
from starlette.types import Message

from agents_run.serving.statuses import BodyTooLarge


def tokens_in(request: Request, *, api_key: bool = False) -> list[str]:
    """With `api_key` there may be two: a host may fill both headers, and one of them with a key of the user's own."""
    *scheme, token = request.headers.get("authorization", "").split() or [""]
    # Programs that call a model put their key after all sorts of words.
    is_bearer = api_key or " ".join(scheme).lower() in ("", "bearer")
    found = [request.headers.get("x-api-key", "").strip() * api_key, token * is_bearer]
    return [each for each in found if each.lower() not in ("", "bearer")]


def limited(request: Request, most_bytes: int) -> Request:
    """The same request, which raises `BodyTooLarge` as soon as its body is declared or seen to be longer."""
    received = 0

    def check(size: int) -> None:
        if size > most_bytes:
            message = f"A request may have at most {most_bytes:,} bytes. Send less."
            raise BodyTooLarge("too_large", message, {"limit_bytes": most_bytes})

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        check(received := received + len(message.get("body", b"")))
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)
