"""Which runs exist. A run's name is only an alias, kept here, for the random id under which all else is stored."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from felix_broker.store.streams import RunAddress
from felix_broker.store.table import Row, Table
from felix_broker.wire.link import Link


@dataclass(frozen=True)
class Listing:
    tenant: str
    run_id: str
    name: str
    command: str
    """The admin command that created the run, or deleted it, so that its retry gets the same answer."""
    summary: dict[str, Any] = field(default_factory=dict)
    """What `run_show` said lately, for listing runs without loading them."""
    deleted_ms: int | None = None
    """A deleted run stays listed for a while, so that its agents are told rather than left waiting."""
    cleared: bool = False
    """Whether all that a deleted run stored is gone."""
    maker: str | None = None
    """The broker that is still making this run, which until then is listed as deleted."""

    @property
    def address(self) -> RunAddress:
        return RunAddress(self.tenant, self.run_id)


class Catalog:
    def __init__(self, link: Link, on_listing: Callable[[Listing], None]) -> None:
        def hear(key: str, row: Row) -> None:
            on_listing(Listing(**{name: value for name, value in row.items() if name in Listing.__dataclass_fields__}))

        self._table = Table(link, "felix_runs", hear)
        self.open, self.catch_up = self._table.open, self._table.catch_up

    async def save(self, decide: Callable[[], Listing | None]) -> None:
        """`decide` sees every listing that was saved before its own, by any broker."""
        await self._table.change(lambda: (_key(listing), asdict(listing)) if (listing := decide()) else None)

    async def forget(self, listing: Listing) -> None:
        await self._table.forget(_key(listing))


def _key(listing: Listing) -> str:
    return f"{listing.tenant}.{listing.run_id}"
