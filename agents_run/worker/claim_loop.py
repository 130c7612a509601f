"""A worker at work: claims tasks, runs the handler on each, and records what came of them."""

import asyncio
import contextlib
import inspect
import json
import logging
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from agents_run.surrogates import mended
from agents_run.worker.attempts import AttemptError, BudgetOut, CannotWork, Crowded
from agents_run.worker.throttle import Throttle
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Claim
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.inert import inert

log = logging.getLogger("felix_agents.worker")

T = TypeVar("T")
Help = Callable[[Claim, Callable[[], Awaitable[Claim | None]]], Awaitable[None]]

_CLAIM_WAIT_S = 60
_SURELY_INLINE_CHARS = limits.INLINE_TEXT_BYTES // 4
_OF_A_RAISE = {"awaits_a_raise": True}
_RETRY_PAUSE_S = 0.5
_WIND_DOWN_S = 5


@dataclass(slots=True)
class _Job:
    claim: Claim
    task: asyncio.Task[None] = field(init=False)
    has_slot: bool = True
    handled: bool = False
    """The handler has ended, and only the report is left."""
    interrupted: bool = False
    """The claim is lost or about to be handed back, so a failure is no fault of the task's."""


class ClaimLoop:
    """A worker's time on one connection. A job keeps its slot until its result is on the way.

    The results of one turn of the loop go in one command. The claim for their slots follows it in the same envelope,
    so both share one commit.
    """

    def __init__(self, agent: Agent, handle: Callable[[Claim], object], slots: int, prefetch: int = 0) -> None:
        self.agent = agent
        self._handle = handle
        self._prefetch = prefetch
        self._running = asyncio.Semaphore(slots) if prefetch else None
        self._throttle = Throttle(agent.name, slots, partial(_insist, agent.status))
        self._loop = asyncio.get_running_loop()
        self._threads = None if is_async(handle) else ThreadPoolExecutor(slots, "felix-worker")
        self._jobs: dict[int, _Job] = {}
        self._results: list[tuple[Claim, str]] = []
        self._reports: set[asyncio.Task[None]] = set()
        self._taken = 0
        self._slot_freed = asyncio.Event()
        self._outcome: asyncio.Future[BaseException | None] = self._loop.create_future()
        self._claiming: asyncio.Task[None] | None = None
        self._broken: Refused | None = None
        agent.session.on_claim_lost.append(self._claim_lost)

    async def work(self, queue: str | None, until_idle: bool) -> None:
        self._claiming = asyncio.create_task(self._claim(queue, until_idle))
        self._claiming.add_done_callback(self._note_end)
        try:
            if error := await self._outcome or self._broken:
                raise error
        finally:
            await self._wind_down(self._claiming)

    def stop(self) -> None:
        if self._claiming is not None:
            with contextlib.suppress(RuntimeError):  # the loop has closed meanwhile
                self._loop.call_soon_threadsafe(self._claiming.cancel)

    async def help_with(self, waiting: Claim, pick: Callable[[], Awaitable[Claim | None]]) -> None:
        """For a handler that waits on another task: does the one that `pick` claims, if any, in that handler's slot.

        If this worker has been stopped, the waiting task is handed back, since what it waits for may never be done.
        """
        if self._claiming is None or self._claiming.done():
            job = self._jobs[waiting.fence]
            job.interrupted = True
            # Merely raised, the cancellation would pass for the tool's own error, and be logged as its result.
            job.task.cancel()
            await asyncio.Future()
        if claim := await pick():
            self._start(claim)
            await asyncio.wait([self._jobs[claim.fence].task])

    async def _claim(self, queue: str | None, until_idle: bool) -> None:
        while True:
            while (free := self._throttle.slots + self._prefetch - self._taken) <= 0:
                self._slot_freed.clear()
                await self._slot_freed.wait()
            if self._throttle.held_back:
                free = min(await self._throttle.wait(), max(self._throttle.slots - self._taken, 1))
            claims = await _insist(self.agent.task_claim_many, free, queue, _CLAIM_WAIT_S, until_idle=until_idle)
            if claims is None:
                return
            for claim in claims:
                self._start(claim)
            # Jobs that end at once join the next claim. Else the slots split into groups that each cost a commit.
            await asyncio.sleep(0)
            while self._results:
                await asyncio.sleep(0)

    def _start(self, claim: Claim) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            del self._jobs[claim.fence]
            self._free_slot(job)
            self._note_end(task)

        job = self._jobs[claim.fence] = _Job(claim)
        self._taken += 1
        job.task = self._loop.create_task(
            self._attempt(job) if self._running is None else self._in_turn(job, self._running)
        )
        job.task.add_done_callback(finished)

    def _free_slot(self, job: _Job) -> None:
        if job.has_slot:
            job.has_slot = False
            self._taken -= 1
            self._slot_freed.set()

    def _note_end(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        drained = not self._jobs and not self._reports and self._claiming is not None and self._claiming.done()
        if (error or drained) and not self._outcome.done():
            self._outcome.set_result(error)

    async def _in_turn(self, job: _Job, running: asyncio.Semaphore) -> None:
        async with running:
            await self._attempt(job)

    async def _attempt(self, job: _Job) -> None:
        claim = job.claim
        if not self._holds(claim):
            return  # lost while its texts were loading, or while it waited for a slot
        try:
            value = self._handle(claim) if self._threads is None else await self._in_thread(claim)
            result = _as_text(await value if inspect.isawaitable(value) else value)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            job.handled = True
            if not job.interrupted and self._holds(claim):
                no_fault = isinstance(error, BudgetOut | Crowded | CannotWork)
                await (self._hand_back(claim, error) if no_fault else self._fail(claim, error))
            return
        job.handled = True
        # A late result is still sent, since the log keeps it. Otherwise a claim that is gone was ended by its handler.
        if not (job.interrupted or self._holds(claim)):
            return
        if len(result) <= _SURELY_INLINE_CHARS and len(self._jobs) <= limits.CLAIMS_PER_CALL:
            self._throttle.succeeded()
            self._report_soon(claim, result)
            self._free_slot(job)
        else:
            # A long result is uploaded first, and a crowd of reports is held back, so the claim could overtake those.
            await self._complete(claim, result)

    def _report_soon(self, claim: Claim, result: str) -> None:
        if not self._results:
            report = self._loop.create_task(self._report())
            self._reports.add(report)
            report.add_done_callback(self._reports.discard)
            report.add_done_callback(self._note_end)
        self._results.append((claim, result))

    async def _report(self) -> None:
        results, self._results = self._results, []
        if len(results) == 1:
            return await self._complete(*results[0])
        try:
            await _insist(self.agent.task_complete_many, results)
        except Refused:
            await asyncio.gather(*(self._complete(claim, result) for claim, result in results))
        return None

    async def _complete(self, claim: Claim, result: str) -> None:
        try:
            await _insist(self.agent.task_complete, claim, result)
            self._throttle.succeeded()
        except Refused as refusal:
            # A long result takes a grant to store.
            if refusal.code in ("invalid", "too_large") or "action" in refusal.details:
                size = len(result.encode())
                await self._fail(claim, AttemptError(f"The result, of {size:,} bytes, was refused: {refusal.message}"))
            elif refusal.code != "claim_lost":
                raise

    def _in_thread(self, claim: Claim) -> Awaitable[object]:
        def call() -> object:
            try:
                return self._handle(claim)
            except StopIteration as error:
                # A future cannot carry this one, and whoever awaits it would wait for ever.
                raise RuntimeError("the handler raised StopIteration") from error

        return self._loop.run_in_executor(self._threads, call)

    async def _fail(self, claim: Claim, error: BaseException) -> None:
        reason = _reason(error, self.agent.masker.mask)
        # Only the frames are logged as they are. The error's own text may be a task's, with escapes for a terminal.
        frames = "" if isinstance(error, AttemptError) else "\n" + "".join(traceback.format_tb(error.__traceback__))
        log.warning("Attempt %d at task %r failed: %r%s", claim.attempt, claim.task, reason, frames.rstrip())
        self._throttle.failed(claim.task)
        await _unless_lost(
            _insist(self.agent.task_fail, claim, reason, not isinstance(error, AttemptError) or error.retry)
        )

    async def _hand_back(self, claim: Claim, cause: BaseException) -> None:
        needs = cause.needs if isinstance(cause, BudgetOut) else None
        if isinstance(cause, CannotWork):
            self.stop()
        elif isinstance(cause, Crowded):
            self._throttle.crowded(sum(not job.handled for job in self._jobs.values()), str(cause))
        elif isinstance(cause, BudgetOut) and cause.is_the_tasks_own:
            log.warning("A task waits for a raise, and the rest go on. %s", inert(str(cause)), extra=_OF_A_RAISE)
        elif isinstance(cause, BudgetOut) and self._throttle.ran_out(cause.needs):
            message = "%s hands its tasks back, and waits for a raise. %s"
            log.warning(message, self.agent.name, inert(str(cause)), extra=_OF_A_RAISE)
        await _unless_lost(_insist(self.agent.task_release, claim, needs=needs))
        if isinstance(cause, CannotWork):
            self._broken = cause.refusal
        elif isinstance(cause, Crowded):
            await asyncio.sleep(_RETRY_PAUSE_S)

    def _holds(self, claim: Claim) -> bool:
        return claim.fence in self.agent.session.claims

    def _claim_lost(self, claim: Claim, reason: str) -> None:
        job = self._jobs.get(claim.fence)
        if job is not None and not job.handled:
            log.info("Task %r is no longer this worker's: %r", claim.task, reason)
            job.interrupted = True
            # A thread cannot be stopped, so it keeps its slot until it returns.
            if self._threads is None:
                job.task.cancel()

    async def _wind_down(self, claiming: asyncio.Task[None]) -> None:
        """Handlers stop before the session's end hands their tasks back, and finished results get time to land."""
        tasks, ends = [claiming, *(job.task for job in self._jobs.values())], self._loop.time() + _WIND_DOWN_S
        claiming.cancel()
        for job in self._jobs.values():
            if not job.handled:
                job.interrupted = True
                job.task.cancel()
        try:
            await asyncio.wait(tasks, timeout=_WIND_DOWN_S)
            if self._reports:
                await asyncio.wait(self._reports, timeout=ends - self._loop.time())
        finally:
            for task in [*tasks, *self._reports]:
                task.cancel()
            if self._threads is not None:
                self._threads.shutdown(wait=False, cancel_futures=True)


def is_async(handle: Callable[[Claim], object]) -> bool:
    return inspect.iscoroutinefunction(handle) or inspect.iscoroutinefunction(type(handle).__call__)


async def _insist(call: Callable[..., Awaitable[T]], *arguments: Any, **options: Any) -> T:
    while True:
        try:
            return await call(*arguments, **options)
        except Unavailable as error:
            log.warning("%s Trying again.", error)
        except Refused as refusal:
            if refusal.code != "rate_limited":
                raise
        await asyncio.sleep(_RETRY_PAUSE_S)


async def _unless_lost(report: Awaitable[object]) -> None:
    try:
        await report
    except Refused as refusal:
        if refusal.code != "claim_lost":
            raise


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return mended(value)
    if value is None:
        return ""
    try:
        return mended(json.dumps(value, ensure_ascii=False, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise AttemptError(f"The handler must return a string, None or JSON data: {error}.") from None


def _reason(error: BaseException, mask: Callable[[str], str]) -> str:
    """Always valid text that fits in a record, so that reporting a failure cannot fail in turn."""
    text = str(error)
    if not isinstance(error, AttemptError):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    # Masked before it is cut, since half of a key is no longer known for one.
    return mask(text).encode(errors="backslashreplace")[: limits.INLINE_TEXT_BYTES].decode(errors="ignore")
