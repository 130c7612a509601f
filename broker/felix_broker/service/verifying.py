"""`run verify`: the hash chain, the promises, and every view against a fresh fold of the log."""

import asyncio
from contextlib import aclosing

from felix_broker.core import machine
from felix_broker.core.checker import Checker
from felix_broker.core.errors import Unavailable
from felix_broker.core.rules import Answer
from felix_broker.core.state import State
from felix_broker.service.run_handle import RunHandle
from felix_broker.service.writer import Writer
from felix_broker.store.commits import DamagedLog
from felix_broker.store.log import RunLog
from felix_broker.store.shells import log_of
from felix_broker.store.views import Views
from felix_broker.wire.link import Link

_KEYS_NAMED = 5
_QUEUE_LOOKS = 20


async def verify(handle: RunHandle, store: Link) -> Answer:
    run_log, state, checker = log_of(store, handle.listing.address), State(), Checker()
    views = Views(store, handle.listing.address, run_log).stored
    try:
        await _read(run_log, state, checker, until=None)
        writer = await handle.writer()
        await writer.mend_views(thorough=False)
        # The views stand still while they are read, and the fold is then taken to the same offset.
        async with writer.views.held() as offset:
            if offset is None:
                raise Unavailable("A write to the views has just failed, and they are yet to be mended.")
            found = [await view.read() for view in views]
        await _read(run_log, state, checker, until=offset)
    except DamagedLog as damage:
        return {"ok": False, "offset": state.offset, "problems": [f"log: {damage}"]}
    if state.offset != offset:
        raise Unavailable("The run was loaded again while it was being verified.")
    problems = checker.problems
    for view, stored in zip(views, found, strict=True):
        if keys := await view.differing(dict(view.view.everything(state)), stored):
            named = ", ".join(keys[:_KEYS_NAMED]) + (" and more" if len(keys) > _KEYS_NAMED else "")
            problems.append(f"{view.view.name}: differs from the log at {named}")
    problems += await _queue_problems(writer)
    return {"ok": not problems, "offset": offset, "problems": problems}


async def _read(run_log: RunLog, state: State, checker: Checker, until: int | None) -> None:
    if until is not None and state.offset >= until:
        return
    async with aclosing(run_log.replay()) as commits:
        async for commit in commits:
            checker.read(commit.records)
            machine.fold(state, commit.records)
            if until is not None and state.offset >= until:
                return
            await asyncio.sleep(0)


async def _queue_problems(writer: Writer) -> list[str]:
    """Offers and acknowledgements are always on their way in a busy run, so only one at rest can be judged."""
    offset = writer.summary["offset"]
    for _ in range(_QUEUE_LOOKS):
        problems = await writer.queue.differences()
        if not problems or writer.summary["offset"] != offset:
            return []
        await asyncio.sleep(0.05)
    return problems if writer.queue.offered is not None else []
