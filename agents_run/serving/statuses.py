"""The HTTP status of each refusal. What the body looks like is up to the protocol."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from felix_broker.core.errors import Refused

CHALLENGE = {"WWW-Authenticate": 'Bearer realm="felix"'}
"""Goes with every 401."""

STATUSES = {
    "invalid": 400,
    "budget_exhausted": 402,
    **dict.fromkeys(("denied", "policy_refused"), 403),
    "not_found": 404,
    # The request is sound, and the run is in no state for it. A run or an invite that is full is `too_large`.
    **dict.fromkeys(("conflict", "held", "claim_lost", "lease_lost", "session_lost", "run_ended", "too_large"), 409),
    **dict.fromkeys(("paused", "cancelled"), 409),
    **dict.fromkeys(("bad_output", "blocked"), 422),
    **dict.fromkeys(("rate_limited", "too_many_turns", "budget_held"), 429),
    "internal": 500,
    **dict.fromkeys(("swarm_failed", "runner_lost", "stream_broken"), 502),
    **dict.fromkeys(("unavailable", "no_runner", "upload_lost"), 503),
}


class BadToken(Refused):
    """Nothing will work until the caller has another token."""


class BodyTooLarge(Refused):
    """The request's own size is at fault."""


def status_of(refusal: Refused) -> int:
    # The broker says what was denied, unless the token itself is no good.
    if isinstance(refusal, BadToken) or (refusal.code == "denied" and not refusal.details):
        return 401
    if isinstance(refusal, BodyTooLarge):
        return 413
    # Other calls' reservations are in the way, and those end by themselves.
    if refusal.details.get("may_yet_fit"):
        return 429
    return STATUSES.get(refusal.code, 400)


@asynccontextmanager
async def blaming_the_token() -> AsyncIterator[None]:
    """For commands that look up nothing but the caller. A token ends with its invite, and with its run."""
    try:
        yield
    except Refused as refusal:
        if refusal.code in ("denied", "not_found") and "action" not in refusal.details:
            raise BadToken(refusal.code, refusal.message, refusal.details) from None
        raise
