"""Turns a function into a worker."""

from collections.abc import Awaitable, Callable

from agents_run.worker.attempts import AttemptError as AttemptError
from agents_run.worker.claim_loop import ClaimLoop, log
from felix_broker.client.agent import Agent, connect
from felix_broker.client.answers import Claim
from felix_broker.core import limits
from felix_broker.core.errors import Refused


class Worker:
    """Runs `handle(claim)` for up to `concurrency` tasks at once, from `queue` or from every queue.

    `handle` is a coroutine function, or a plain one that runs in a thread. A string that it returns is the result, None
    is an empty result, and anything else is recorded as JSON. An exception fails the attempt.

    With `prefetch` it holds that many claims more than it runs, so that very short tasks share fewer commits.
    """

    def __init__(
        self,
        token: str | None,
        handle: Callable[[Claim], object],
        concurrency: int = 1,
        queue: str | None = None,
        until_idle: bool = False,
        *,
        prefetch: int = 0,
    ) -> None:
        if not callable(handle):
            raise TypeError("handle must be a function that takes a claim.")
        if not isinstance(concurrency, int) or not 1 <= concurrency <= limits.CLAIMS_PER_AGENT:
            raise ValueError(f"concurrency must be a whole number from 1 to {limits.CLAIMS_PER_AGENT:,}.")
        if not isinstance(prefetch, int) or not 0 <= prefetch <= limits.CLAIMS_PER_AGENT - concurrency:
            raise ValueError(f"prefetch must be a whole number from 0 to {limits.CLAIMS_PER_AGENT - concurrency:,}.")
        self._token = token
        self._prefetch = prefetch
        self._handle = handle
        self._concurrency = concurrency
        self._queue = queue
        self._until_idle = until_idle
        self._stopping = False
        self._claim_loop: ClaimLoop | None = None

    @property
    def agent(self) -> Agent:
        """The connected client, through which a handler can post tasks or extend its claim."""
        if self._claim_loop is None:
            raise RuntimeError("This worker is not connected: `agent` exists only while `run` runs.")
        return self._claim_loop.agent

    async def run(self) -> None:
        """Works until `stop`, the run's end or, with `until_idle`, until no task can come.

        Once connected it outlasts any outage. It raises `Refused` if its token or its session is no longer good.
        Cancelling it interrupts the handlers and hands their tasks back without using an attempt.
        """
        # Within the retry window a command keeps its id, so a result whose answer got lost is not sent as a new one.
        async with connect(self._token, patience_s=limits.RETRY_WINDOW_S) as agent:
            await self.run_as(agent)

    async def run_as(self, agent: Agent) -> None:
        """As `run`, on a client that has joined already. What is unfinished goes back when that client leaves."""
        self._claim_loop = ClaimLoop(agent, self._handle, self._concurrency, self._prefetch)
        try:
            if not self._stopping:
                await self._claim_loop.work(self._queue, self._until_idle)
            if self._until_idle and not self._stopping:
                await self._note_what_is_left(agent)
        except Refused as refusal:
            if refusal.code != "run_ended":
                raise
        finally:
            self._claim_loop = None

    async def _help_with(self, waiting: Claim, pick: Callable[[], Awaitable[Claim | None]]) -> None:
        assert self._claim_loop is not None
        await self._claim_loop.help_with(waiting, pick)

    async def _note_what_is_left(self, agent: Agent) -> None:
        counts = (await agent.status()).get("tasks", {})
        if left := ", ".join(f"{count:,} {status}" for status, count in counts.items() if count and status != "done"):
            where = f"queue {self._queue!r}" if self._queue else "this worker's queues"
            log.warning("No task in %s can still run. Not done in the run: %s.", where, left)

    def stop(self) -> None:
        """Claims nothing more: `run` returns once the tasks in hand are finished. Any thread may call this."""
        self._stopping = True
        if claim_loop := self._claim_loop:
            claim_loop.stop()
