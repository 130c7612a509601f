"""The client's methods for budgets. Reserving and settling take the runtime token."""

from __future__ import annotations

from collections.abc import Sequence

from felix_broker.client import typed
from felix_broker.client.answers import Page, Reservation
from felix_broker.client.channel import Answer
from felix_broker.client.connection import Connection, given


class SpendMethods(Connection):
    async def spend_reserve(
        self,
        microusd: int = 0,
        tokens: int = 0,
        task: str | None = None,
        timeout_s: float | None = None,
        wait_s: float = 0,
        note: str | None = None,
        *,
        claimed: bool | None = None,
        unpriced: bool | None = None,
        hold_s: float | None = None,
    ) -> Reservation:
        """Sets aside a call's worst case, or raises `Refused("budget_exhausted")`. Unsettled, it is charged in full.

        With `claimed`, `task` must be one that the agent holds, and is by default its only one. An `unpriced` call
        is refused under any limit in money. With `hold_s`, the reservation is charged as soon as `spend_hold` has not
        named it for that long.
        """
        arguments = {"microusd": microusd, "tokens": tokens, "task": task, "timeout_s": timeout_s, "note": note}
        terms = {"wait_s": wait_s, "claimed": claimed, "unpriced": unpriced, "hold_s": hold_s}
        return Reservation(await self._channel.call("spend_reserve", given(arguments | terms), undo=self._unused))

    async def spend_hold(self, reservations: Sequence[int]) -> typed.Acknowledged:
        """Says that the calls for these reservations are still under way."""
        return await self._ask("spend_hold", reservations=reservations)

    async def spend_settle(
        self, reservation: Reservation | int, microusd: int | None = None, tokens: int | None = None
    ) -> typed.Settlement:
        """Records what the call really cost. An amount that is not given is charged as it was reserved."""
        key = reservation.id if isinstance(reservation, Reservation) else reservation
        return await self._ask("spend_settle", reservation=key, microusd=microusd, tokens=tokens)

    async def budget_get(
        self, *, agent: str | None = None, task: str | None = None, invite: str | None = None
    ) -> typed.BudgetStatus:
        """The budget of the run, or of one agent, task or invite."""
        return await self._ask("budget_get", agent=agent, task=task, invite=invite)

    async def budget_list(self, cursor: int | None = None) -> Page[typed.BudgetStatus]:
        answer = await self.call("budget_list", cursor=cursor)
        return Page.of(answer["budgets"], answer["cursor"])

    async def budget_set(
        self,
        microusd: int | None = None,
        tokens: int | None = None,
        *,
        agent: str | None = None,
        task: str | None = None,
        invite: str | None = None,
        unlimited: bool = False,
    ) -> typed.BudgetStatus:
        """Changes the limits that are given. With `unlimited`, the others are lifted."""
        return await self._ask(
            "budget_set", microusd=microusd, tokens=tokens, agent=agent, task=task, invite=invite, unlimited=unlimited
        )

    def _unused(self, answer: Answer) -> None:
        self._in_background(self.spend_settle(answer["id"], 0, 0))
