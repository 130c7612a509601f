"""Erases the threads that are past their service's retention, and those of a service that was deleted."""

from collections.abc import Awaitable, Callable
from functools import partial

from felix_broker.core import limits
from felix_broker.core.state import State
from felix_broker.service.hosting.thread import Parts, listed
from felix_broker.service.hosting.threads import Threads

_ERASED_IN_A_ROW = 50
"""Of one service, so that a large deletion does not hold up another's retention."""


async def sweep(parts: Parts, threads: Threads, forget: Callable[[str], Awaitable[None]]) -> bool:
    """Whether there may be more to erase at once."""
    control, now_ms, more = parts.control, parts.now_ms(), False
    for service in list(control.services.values()):
        if (retention_ms := (await control.version(service.id, service.stable)).retention_ms) is not None:
            more |= await _erase_before(parts, threads, service.id, now_ms - retention_ms) == _ERASED_IN_A_ROW
    for gone in list(control.deleted.values()):
        erased = await _erase_before(parts, threads, gone.id, now_ms)
        more |= erased == _ERASED_IN_A_ROW
        # It is remembered for as long as the command that deleted it may be sent again.
        if not erased and (gone.deleted_ms or 0) + limits.RETRY_WINDOW_S * 1000 < now_ms:
            await forget(gone.id)
            async with control.changing:
                versions = {f"version/{gone.id}/{number}": None for number in range(1, gone.latest + 1)}
                await control.write(versions | {f"deleted/{gone.id}": None})
    return more


async def _erase_before(parts: Parts, threads: Threads, service_id: str, before_ms: int) -> int:
    erased = after = 0
    while erased < _ERASED_IN_A_ROW and (row := await parts.thread_list.oldest(service_id, after)):
        if row.facts["time_ms"] > before_ms:
            break
        after = row.sequence
        erased += await threads.erase(row.run, service_id, row.facts["caller"], partial(_is_in_use, before_ms))
    return erased


def _is_in_use(since_ms: int, state: State) -> bool:
    return state.thread is not None and (bool(state.thread.open) or listed(state)["time_ms"] > since_ms)
