"""What a provider's error means: its code on the log, and whether the same request may yet succeed."""

import asyncio
import re

from pydantic_ai import exceptions

from agents_run.worker.attempts import AttemptError

# Each server has words of its own, and most give no code. A limit on tokens a minute is none of these.
_OVERFLOW = re.compile(
    r"context[ _-]?(length|window|size|limit|overflow)|exceeds? (the )?(available |model's )?context"
    r"|(prompt|input|request|conversation|messages?)( length)? (is |was |are )?too (long|large)"
    r"|(maximum|max)[ _](model|prompt|input|sequence|seq)[ _]len|too many (input |prompt )?tokens"
    r"|(input|prompt) token count.{0,40}exceeds|input tokens exceed|token limit|request_too_large"
    r"|reduce the (length|size) of|`inputs` (tokens|must have)|n_ctx|longer than the (maximum|model)",
    re.IGNORECASE,
)


class Overflow(Exception):
    """The request is too long for the model, and nothing was charged for it."""


class Rejected(AttemptError):
    """The provider will not take the request as it is."""


def is_rejection(error: Exception) -> bool:
    """llama.cpp answers 500 to an image that its model cannot see."""
    return status_of(error) in (400, 404, 415, 422) or (status_of(error) == 500 and "image input" in str(error))


def status_of(error: BaseException) -> int | None:
    """The status with which the provider turned the request away, if it did."""
    return error.status_code if isinstance(error, exceptions.ModelHTTPError) and not error.in_stream else None


def is_overflow(error: Exception) -> bool:
    if isinstance(error, exceptions.ModelContextWindowExceededError) or status_of(error) == 413:
        return True
    # Bedrock throttles with "Too many tokens", also from inside a stream, where there is no status.
    throttled = isinstance(error, exceptions.ModelRateLimitError)
    return not throttled and status_of(error) not in (401, 402, 403, 429) and bool(_OVERFLOW.search(str(error)))


def may_pass(error: Exception) -> bool:
    if isinstance(error, exceptions.ModelQuotaExceededError | exceptions.ModelRequestRejectedError):
        return False
    status = status_of(error)
    return not is_rejection(error) and (status is None or status in (408, 429) or status >= 500)


def code_of(error: BaseException) -> str:
    if isinstance(error, asyncio.CancelledError):
        return "interrupted"
    if isinstance(error, exceptions.ModelTimeoutError):
        return "timeout"
    if isinstance(error, exceptions.ModelConnectionError):
        return "transport_unavailable"
    if status_of(error) == 429:
        return "rate_limited"
    return "provider_error" if isinstance(error, exceptions.AgentRunError) else "internal"
