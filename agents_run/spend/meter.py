"""Reserves a call's worst case, holds it while the call runs, and then logs and settles it in one commit."""

import asyncio
from contextlib import suppress
from typing import Any

from agents_run.spend.bounds import Bounded
from agents_run.spend.holding import HOLD_S, Holding
from agents_run.surrogates import mended
from felix_broker.client.agent import Agent
from felix_broker.client.answers import Reservation
from felix_broker.client.channel import Answer
from felix_broker.core import limits
from felix_broker.core.errors import Refused
from felix_mcp.answers import leading_text


class Meter:
    """For one agent. `runtime` is connected with its runtime token."""

    def __init__(self, runtime: Agent) -> None:
        self.runtime = runtime
        self._holding = Holding(runtime)
        self._logging: set[asyncio.Task[Answer]] = set()

    async def aclose(self) -> None:
        """Calls that are being logged get a moment to land. If the broker is away, it charges them as estimates."""
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._logging, return_exceptions=True), HOLD_S)
        self._holding.close()

    async def reserve(
        self, call: Bounded, task: str | None, *, timeout_s: float, wait_s: float, claimed: bool = False
    ) -> Reservation:
        """Raises `Refused`. Whatever then comes of the call, `settle` must follow."""
        worst, tokens = call.worst_microusd, call.most.input_tokens + call.most.output_tokens
        try:
            reservation = await self.runtime.spend_reserve(
                *(worst or 0, tokens, task, timeout_s, wait_s, call.name),
                claimed=claimed,
                unpriced=worst is None,
                hold_s=HOLD_S,
            )
        except Refused as refusal:
            if refusal.details.get("unpriced"):
                raise Refused(refusal.code, call.prices.missing(call.model), refusal.details) from None
            raise
        self._holding.add(reservation.id)
        return reservation

    async def settle(self, reservation: Reservation, call: Bounded, prompt: str, response: str, **facts: Any) -> Answer:
        """What was paid for reaches the log even if the caller is interrupted now."""
        facts = {"task": reservation.task} | facts
        logging = asyncio.create_task(self._log(reservation.id, call.name, mended(prompt), mended(response), facts))
        self._logging.add(logging)
        logging.add_done_callback(self._logging.discard)
        return await asyncio.shield(logging)

    async def _log(self, reservation: int, model: str, prompt: str, response: str, facts: dict[str, Any]) -> Answer:
        try:
            logged = await self.runtime.model_call_log(reservation, model, prompt=prompt, response=response, **facts)
            return dict(logged)
        except Refused as refusal:
            # The agent may be unable to store long texts, but what it spent still counts.
            prompt, response = (
                leading_text(self.runtime.masker.mask(text), limits.INLINE_TEXT_BYTES) for text in (prompt, response)
            )
            facts |= {"meta": facts.get("meta", {}) | {"texts_dropped": refusal.code}, "thinking": ""}
            logged = await self.runtime.model_call_log(reservation, model, prompt=prompt, response=response, **facts)
            return logged | {"texts_dropped": refusal.code}
        finally:
            self._holding.discard(reservation)
