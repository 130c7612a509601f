"""The sandbox of one attempt by an agent that has a shell, and the lease on all that it may write there.

A shell can change any file without saying so first. So its programs run only while the lease is held: whenever it is
given up or lost, they are stopped until it has been taken again.
"""

import asyncio
import copy
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from agents_run.sandbox.doors import Door
from agents_run.sandbox.sandbox import Sandbox
from agents_run.sandbox.site import Site
from agents_run.worker.task_clock import TaskClock
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Claim, Lease
from felix_broker.core.errors import Refused, Unavailable
from felix_broker.core.globs import folded, tidy

_REASON = "the shell of task "
_WAIT_S = 300
_RETRY_PAUSE_S = 0.5
_RELEASE_S = 3


class AttemptSandbox:
    def __init__(
        self, site: Site, agent: Agent, claim: Claim, clock: TaskClock, has_shell: bool, ways: Sequence[Door] = ()
    ) -> None:
        self.site, self.has_shell = site, has_shell
        self.current: Sandbox | None = None
        """It is opened at its first use."""
        self._claim, self._clock, self._ways = claim, clock, ways
        self.agent = copy.copy(agent)
        self.agent.lease_keys = lambda keys: keys
        self._leases_before = set(agent.session.leases)
        self._granted: list[Path] = []
        self._lease: Lease | None = None
        self._turn = asyncio.Lock()
        self._open = AsyncExitStack()
        self._retaking: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def lasting(self) -> AsyncIterator[None]:
        """Waits for its turn at the workspace. At the end its programs die, and then the attempt's leases go."""
        self.agent.session.on_lease_lost.append(self._lost)
        try:
            if self.has_shell:
                self._granted = await self.site.granted(self.agent)
                await self._hold()
            yield
        finally:
            self.agent.session.on_lease_lost.remove(self._lost)
            if self._retaking is not None:
                self._retaking.cancel()
                await asyncio.gather(self._retaking, return_exceptions=True)
            await self._open.aclose()
            with suppress(TimeoutError):
                async with asyncio.timeout(_RELEASE_S):
                    await self._release()

    async def get(self) -> Sandbox:
        """The same one for the whole attempt, unless it has ended."""
        await self._hold()
        async with self._turn:
            if self.current is None or self.current.why_ended:
                await self._open.aclose()
                self.current = await self._open.enter_async_context(
                    self.site.open(self.agent, self._granted, self._ways)
                )
            return self.current

    @asynccontextmanager
    async def stepped_aside(self) -> AsyncIterator[None]:
        """Gives up the attempt's leases for the block, so that the agent that it waits for can take them."""
        async with self._turn:
            await self._set_paused(True)
            await self._release()
            try:
                yield
            except Exception as error:
                failure: Exception | None = error
            else:
                failure = None
        await self._hold()
        if failure is not None:
            raise failure

    async def _hold(self) -> None:
        async with self._turn:
            if self._lease is not None and self._lease.fence in self.agent.session.leases:
                return
            if keys := self.site.lease_keys(self._granted):
                await self._set_paused(True)
                with self._clock.paused():
                    self._lease = await self._take(keys)
            await self._set_paused(False)

    async def _take(self, keys: list[str]) -> Lease:
        while True:
            try:
                return await self.agent.lease_take(keys, reason=f"{_REASON}{self._claim.task}"[:100], wait_s=_WAIT_S)
            except Refused as refusal:
                if refusal.code not in ("held", "rate_limited"):
                    raise
                if refusal.details.get("deadlock"):
                    await self._release()
                await self.agent.task_extend(self._claim)
            except Unavailable:
                pass
            await asyncio.sleep(_RETRY_PAUSE_S)

    async def _release(self) -> None:
        taken = [lease for fence, lease in self.agent.session.leases.items() if fence not in self._leases_before]
        await asyncio.gather(*map(self.agent.lease_release, taken), return_exceptions=True)
        self._lease = None

    async def _set_paused(self, paused: bool) -> None:
        if self.current is not None:
            await self.current.set_paused(paused)

    def _lost(self, lease: Lease) -> None:
        if lease is self._lease:
            self._retaking = asyncio.create_task(self._hold())


def keep_shells_lease(client: Agent) -> None:
    """Makes a client for tools refuse to release the lease under which its agent's shell runs."""
    release = client.lease_release

    async def lease_release(keys: Any = None) -> list[str]:
        held = list(client.session.leases.values())
        shells = [lease for lease in held if (lease.reason or "").startswith(_REASON)]
        if not shells:
            return await release(keys)
        if keys is None:
            return [key for lease in held if lease not in shells for key in await release(lease)]
        asked = keys.keys if isinstance(keys, Lease) else client.lease_keys(keys)
        kept = {folded(key) for lease in shells for key in lease.keys}
        if any(folded(tidy(str(key))) in kept for key in asked):
            raise Refused("conflict", "Your shell may write there, so that lease lasts until your task ends.")
        return await release(keys)

    client.lease_release = lease_release  # type: ignore[method-assign]
