"""One budget for many runs. Each call of a case reserves in the eval's run, as well as in its own."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agents_run.spend.holding import HOLD_S, Holding
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Reservation
from felix_broker.core import limits
from felix_broker.core.errors import Refused

if TYPE_CHECKING:
    from felix_broker.client.dicts import LoggedCall


class Share:
    """One case's part of it. `runtime` is a client of the eval's run, and `task` is the case's task there."""

    def __init__(self, runtime: Agent, task: str) -> None:
        self.refusal: Refused | None = None
        """Set once a call has been refused for good, which is the eval's trouble and not the case's."""
        self._runtime, self._task, self._holding = runtime, task, Holding(runtime)

    async def reserve(self, microusd: int, tokens: int, *terms: Any, unpriced: bool | None) -> int:
        try:
            made = await self._runtime.spend_reserve(
                microusd, tokens, self._task, *terms, unpriced=unpriced, hold_s=HOLD_S
            )
        except Refused as refusal:
            if not (refusal.details.get("may_yet_fit") or refusal.code == "rate_limited"):
                self.refusal = refusal
            raise
        self._holding.add(made.id)
        return made.id

    async def settle(self, reservation: int, microusd: int | None, tokens: int | None) -> None:
        try:
            # If this process has lost the eval, the broker charges the reservation in full.
            with suppress(Refused):
                await self._runtime.spend_settle(reservation, microusd, tokens)
        finally:
            self._holding.discard(reservation)

    def close(self) -> None:
        self._holding.close()


class SharingClient(Agent):
    """A runtime client of a case's run. Model agents, judges and the proxy all pay through these two methods."""

    def __init__(self, token: str, share: Share) -> None:
        super().__init__(token, patience_s=limits.RETRY_WINDOW_S)
        self._share = share
        self._shares: dict[int, int] = {}

    async def spend_reserve(
        self,
        microusd: int = 0,
        tokens: int = 0,
        task: str | None = None,
        timeout_s: float | None = None,
        wait_s: float = 0,
        note: str | None = None,
        **terms: Any,
    ) -> Reservation:
        """The eval's comes first, since that is the one which may have to wait for other cases' calls."""
        shared = await self._share.reserve(microusd, tokens, timeout_s, wait_s, note, unpriced=terms.get("unpriced"))
        try:
            own = await super().spend_reserve(microusd, tokens, task, timeout_s, wait_s, note, **terms)
        except BaseException:
            await self._share.settle(shared, 0, 0)
            raise
        self._shares[own.id] = shared
        return own

    async def model_call_log(self, reservation: int, model: str, **fields: Any) -> "LoggedCall":
        if shared := self._shares.pop(reservation, None):
            microusd, tokens = fields.get("microusd"), fields.get("input_tokens", 0) + fields.get("output_tokens", 0)
            await self._share.settle(shared, microusd, None if microusd is None else tokens)
        return await super().model_call_log(reservation, model, **fields)
