"""What each tenant may still send to the embeddings endpoint today. All brokers draw on the same count."""

from collections.abc import Callable

from felix_broker.core.errors import Refused
from felix_broker.store.table import Row, Table
from felix_broker.wire.link import Link

_DAY_MS = 86_400_000


class Allowance:
    def __init__(self, link: Link, now_ms: Callable[[], int]) -> None:
        self._rows: dict[str, Row] = {}
        self._table, self._is_open = Table(link, "felix_embeddings", self._rows.__setitem__), False
        self._now_ms = now_ms

    async def take(self, tenant: str, tokens: int, daily_tokens: int) -> int:
        """Returns the day on which they count."""
        day = self._now_ms() // _DAY_MS

        def taken() -> tuple[str, Row]:
            row = self._rows.get(tenant, {"day": day, "tokens": 0})
            used = row["tokens"] if row["day"] >= day else 0
            if used + tokens > daily_tokens:
                message = f"Today's {daily_tokens:,} tokens are used up. FELIX_EMBEDDINGS_DAILY_TOKENS sets how many."
                raise Refused("budget_exhausted", message)
            return tenant, {"day": max(day, row["day"]), "tokens": used + tokens}

        if not self._is_open:
            await self._table.open()
            self._is_open = True
        await self._table.change(taken)
        return day

    async def give_back(self, tenant: str, day: int, tokens: int) -> None:
        def given() -> tuple[str, Row] | None:
            row = self._rows[tenant]
            return (tenant, row | {"tokens": row["tokens"] - tokens}) if row["day"] == day and tokens else None

        await self._table.change(given)
