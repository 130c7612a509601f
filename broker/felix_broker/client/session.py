"""Keeps a session alive, and keeps track of what this process knows it holds."""

import asyncio
import contextlib
import random
from collections.abc import Callable, Iterator

from felix_broker.client.answers import Claim, Lease
from felix_broker.client.channel import REFRESH_S, Answer, Channel
from felix_broker.core import limits
from felix_broker.core.errors import Refused, Unavailable

_LAPSE_SLACK_S = 0.5
_BEAT_STEPS = 8
# For a session that holds nothing, if its TTL is over twice this. A broker keeps a wait for 10 s unless it is repeated.
_RESTING_BEAT_S = 7


class Session:
    def __init__(self, channel: Channel) -> None:
        self.claims: dict[int, Claim] = {}
        """By fence. Heartbeats name these."""
        self.fences: dict[str, int] = {}
        """By task, the latest claim's fence, kept even after the claim is lost."""
        self.on_claim_lost: list[Callable[[Claim, str], None]] = []
        """Called with the claim and the reason, once finishing it can no longer count."""
        self.leases: dict[int, Lease] = {}
        self.on_lease_lost: list[Callable[[Lease], None]] = []
        self._releases = 0
        self._channel = channel
        self._beating: asyncio.Task[None] | None = None
        self._ttl_s = 0.0

    async def join(self) -> None:
        self._channel.session = self._channel.nonce
        answer = await self._channel.call("join", {})
        if not answer["joined"] and not answer["ended"]:
            # Another process has the session. If it is dead, that shows within one TTL.
            answer = await self._channel.call(
                "join", {"wait_s": answer["ttl_ms"] / 1000 + _LAPSE_SLACK_S, "last": True}
            )
        if not answer["ended"]:
            self._ttl_s = answer["ttl_ms"] / 1000
            self._beating = asyncio.create_task(self._beat())

    def pause(self) -> None:
        """Stops the heartbeats, so that the session lapses unless it joins again in time."""
        self._channel.refresh_s = REFRESH_S
        if self._beating is not None:
            self._beating.cancel()

    async def leave(self, patience_s: float) -> None:
        self.pause()
        if self._channel.session is not None:
            with contextlib.suppress(Refused, Unavailable):
                await self._channel.call("leave", {}, patience_s=patience_s)

    def hold(self, claims: list[Claim]) -> None:
        for claim in claims:
            self.claims[claim.fence] = claim
            self.fences[claim.task] = claim.fence
        while len(self.fences) > 2 * limits.CLAIMS_PER_AGENT:
            del self.fences[next(iter(self.fences))]
        self._confirm([claim.fence for claim in claims])

    def hold_lease(self, lease: Lease) -> None:
        self.leases[lease.fence] = lease
        self._confirm([lease.fence])

    def _confirm(self, fences: list[int]) -> None:
        self._channel.notify("confirm", {"fences": fences})
        if self._channel.refresh_s == _RESTING_BEAT_S:
            self.pause()
            self._beating = asyncio.create_task(self._beat())

    @contextlib.contextmanager
    def releasing(self) -> Iterator[None]:
        """While a release is under way, a lease that a heartbeat finds gone may just have been released."""
        self._releases += 1
        try:
            yield
        finally:
            self._releases -= 1

    @contextlib.contextmanager
    def ending(self, reports: list[Answer]) -> Iterator[None]:
        """Around a command that ends claims, each given by its `task` and `fence`."""
        # No longer named from here on: a heartbeat that overtakes the answer must not report a claim as lost.
        claims = [self.claims.pop(each["fence"]) for each in reports if each["fence"] in self.claims]
        try:
            yield
        except BaseException as error:
            # The caller may try again much later. If a claim did end, the next heartbeat finds that out.
            lost = error.details.get("task") if isinstance(error, Refused) and error.code == "claim_lost" else None
            self.claims.update((claim.fence, claim) for claim in claims if claim.task != lost)
            raise
        for each in reports:
            if each["fence"] is not None and self.fences.get(each["task"]) == each["fence"]:
                del self.fences[each["task"]]

    async def _beat(self) -> None:
        loop, interval_s = asyncio.get_running_loop(), min(self._ttl_s / 3, REFRESH_S)
        # Spread out, so that agents which started together do not all call together.
        due = loop.time() + interval_s * random.uniform(0.5, 1)
        # But in steps of the machine's clock, so that a crowd wakes the broker a few times a second, not once each.
        step_s = interval_s / _BEAT_STEPS
        while True:
            await asyncio.sleep(due - loop.time() - due % step_s)
            is_resting = self._ttl_s > 2 * _RESTING_BEAT_S and not (self.claims or self.leases)
            self._channel.refresh_s = _RESTING_BEAT_S if is_resting else REFRESH_S
            started = loop.time()
            due = started + (_RESTING_BEAT_S if is_resting else interval_s)
            try:
                await self.beat(interval_s)
            except Unavailable:
                due = started + interval_s
                self._channel.hop()
            except Refused as refusal:
                self._channel.refresh_s = REFRESH_S
                for claim in list(self.claims.values()):
                    self._lose(claim, refusal.message)
                self._lose_leases(list(self.leases))
                return

    async def beat(self, patience_s: float) -> None:
        """One heartbeat, which also finds out about lost claims."""
        self._channel.refresh_waits()
        answer = await self._channel.call("heartbeat", {"fences": [*self.claims, *self.leases]}, patience_s=patience_s)
        if not self._releases:
            self._lose_leases(answer["lost"])
        lost = [self.claims[fence] for fence in answer["lost"] if fence in self.claims]
        await asyncio.gather(*(self._check(claim, patience_s) for claim in lost))

    async def _check(self, claim: Claim, patience_s: float) -> None:
        about = {"task": claim.task, "fence": claim.fence}
        verdict = await self._channel.call("claim_check", about, patience_s=patience_s)
        if not verdict["worth_finishing"] and claim.fence in self.claims:
            self._lose(claim, verdict["message"])

    def _lose(self, claim: Claim, reason: str) -> None:
        del self.claims[claim.fence]
        for callback in self.on_claim_lost:
            callback(claim, reason)

    def _lose_leases(self, fences: list[int]) -> None:
        for lease in [self.leases.pop(fence) for fence in fences if fence in self.leases]:
            for callback in self.on_lease_lost:
                callback(lease)
