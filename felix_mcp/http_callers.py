"""Agents that call over HTTP. They have no process of their own, so the gateway keeps their sessions alive."""

import asyncio
import contextlib
import time
from collections.abc import Container

from felix_broker.client.agent import Agent
from felix_broker.client.paths import repository_keys
from felix_broker.core.errors import Refused, Unavailable
from felix_mcp.caller import Caller

IDLE_S = 600
MAX_CALLERS = 128
CANCELLED = "cancelled: The host gave up on this call."

# With the longest wait added, this stays under the 60 s after which some hosts give up on a call.
_PATIENCE_S = 8
_JOIN_S = 20
_CHECK_S = 1
_GRANTS_S = 3


class OpenCalls:
    def __init__(self) -> None:
        self.calls: dict[str, asyncio.Future[str]] = {}
        """By request id, for each request under way, a future that ends it early with the refusal it is given."""

    def cancelled(self, request: str) -> None:
        self.mail_not_shown(request)
        if (given_up := self.calls.pop(request, None)) is not None:
            given_up.set_result(CANCELLED)

    def mail_not_shown(self, request: str) -> None:
        """Only an agent has mail."""


class HttpCaller(OpenCalls):
    """It joins at its first tool call. After a lapse it remembers what it held, so that its model is told of that."""

    def __init__(self, token: str, nats_url: str, idle_s: float) -> None:
        super().__init__()
        self.lapsed_at: float | None = None
        self._agent = Agent(token, url=nats_url, patience_s=_PATIENCE_S, load_texts=False)
        self._agent.lease_keys = repository_keys
        self._caller = Caller(self._agent)
        self._idle_s = idle_s
        self._idle: asyncio.TimerHandle | None = None
        self._grants: Container[str] | None = None
        self._joining: asyncio.Task[Refused | Unavailable | None] | None = None
        self._has_joined = False

    async def open(self) -> None:
        """Raises unless the broker accepts the token."""
        try:
            await self._agent.open()
            self._grants = (await self._agent.status())["grants"]
        except BaseException:
            await self.close()
            raise

    async def check(self) -> None:
        """Raises if the token has been revoked or its run deleted. An outage is left for the tool to report."""
        try:
            async with asyncio.timeout(_CHECK_S):
                # A heartbeat does not count against the agent's rate.
                await (self._agent.session.beat(_CHECK_S) if self._has_joined else self._agent.status())
        except Refused as refusal:
            if refusal.code in ("denied", "not_found"):
                raise
            if refusal.code == "session_lost":
                self._stop_beating()
        except (Unavailable, TimeoutError):
            pass
        else:
            if self._has_joined:
                self._start_joining()

    def heard(self, idle_s: float | None = None) -> None:
        self.lapsed_at, self._idle_s = None, idle_s or self._idle_s
        if self._idle is not None:
            self._idle.cancel()
        self._idle = asyncio.get_running_loop().call_later(self._idle_s, self._lapse)

    async def caller(self) -> Caller:
        joining = self._start_joining()
        await asyncio.wait([joining], timeout=_JOIN_S)
        if not joining.done() or joining.cancelled():
            raise Refused("held", "Another process is running as this agent. If it has died, try again shortly.")
        if (failure := joining.result()) is not None:
            raise failure
        return self._caller

    async def grants(self) -> Container[str] | None:
        with contextlib.suppress(TimeoutError, Refused, Unavailable):
            async with asyncio.timeout(_GRANTS_S):
                self._grants = (await self._agent.status())["grants"]
        return self._grants

    def mail_not_shown(self, request: str) -> None:
        self._caller.receipts.cancelled(request)

    async def close(self) -> None:
        """Hands back whatever is held."""
        while self.calls:
            self.calls.popitem()[1].set_result("unavailable: The gateway gave up this session. Call status shortly.")
        if self._idle is not None:
            self._idle.cancel()
        self._stop_beating()
        await self._agent.close()

    def _start_joining(self) -> asyncio.Task[Refused | Unavailable | None]:
        if self._joining is None or (self._joining.done() and self._joining.result() is not None):
            self._joining = asyncio.create_task(self._join())
        return self._joining

    async def _join(self) -> Refused | Unavailable | None:
        try:
            await self._agent.session.join()
        except (Refused, Unavailable) as failure:
            return failure
        self._has_joined = True
        return None

    def _lapse(self) -> None:
        self.lapsed_at = time.monotonic()
        self._stop_beating()
        self._caller.forget_artifact()

    def _stop_beating(self) -> None:
        if self._joining is not None:
            self._joining.cancel()
            self._joining = None
        self._agent.session.pause()


class HttpCallers:
    def __init__(self, nats_url: str, *, most: int = MAX_CALLERS, idle_s: float = IDLE_S) -> None:
        self._nats_url = nats_url
        self._most = most
        self._idle_s = idle_s
        self._callers: dict[str, HttpCaller] = {}
        self._opening: dict[str, asyncio.Task[HttpCaller | Refused | Unavailable]] = {}
        self._closed = False

    async def admit(self, token: str) -> HttpCaller:
        """For an agent's token whose signature was verified. Raises `Refused` if it was revoked, or `Unavailable`."""
        if self._closed:
            raise Unavailable("The gateway is stopping. Try again shortly.")
        if (held := self._callers.get(key := _signed_part(token))) is None:
            if key not in self._opening:
                self._opening[key] = asyncio.create_task(self._open(key, token, self._make_room()))
            if isinstance(outcome := await asyncio.shield(self._opening[key]), Exception):
                raise outcome
            return outcome
        held.heard()
        try:
            await held.check()
        except Refused:
            if self._callers.get(key) is held:
                await self._callers.pop(key).close()
            raise
        return held

    def heard(self, token: str, idle_s: float | None = None) -> None:
        """For a call that needs no session. `idle_s` is how long the agent may be silent from now on."""
        if (held := self._callers.get(_signed_part(token))) and held.lapsed_at is None:
            held.heard(idle_s)

    async def dismiss(self, token: str) -> None:
        if held := self._callers.pop(_signed_part(token), None):
            await held.close()

    async def close(self) -> None:
        """Every agent leaves, and calls that are waiting end."""
        self._closed = True
        opening = list(self._opening.values())
        for task in opening:
            task.cancel()
        await asyncio.gather(*opening, return_exceptions=True)
        callers, self._callers = self._callers, {}
        await asyncio.gather(*(held.close() for held in callers.values()))

    def _make_room(self) -> HttpCaller | None:
        """At the limit, gives up the one that lapsed longest ago."""
        if len(self._callers) + len(self._opening) < self._most:
            return None
        lapsed = [(held.lapsed_at, key) for key, held in self._callers.items() if held.lapsed_at is not None]
        if not lapsed:
            raise Unavailable(f"This gateway already serves {self._most} agents over HTTP. Use felix-mcp, or wait.")
        return self._callers.pop(min(lapsed)[1])

    async def _open(self, key: str, token: str, evicted: HttpCaller | None) -> HttpCaller | Refused | Unavailable:
        try:
            if evicted is not None:
                await evicted.close()
            held = HttpCaller(token, self._nats_url, self._idle_s)
            await held.open()
        except (Refused, Unavailable) as failure:
            return failure
        finally:
            del self._opening[key]
        held.heard()
        self._callers[key] = held
        return held


def _signed_part(token: str) -> str:
    """A signature can be spelt in more than one way."""
    return token.rpartition(".")[0]
