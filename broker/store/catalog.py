"""Which runs exist. A run's name is only an alias, kept here, for the random id under which all else is stored."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from broker.store import streams
from broker.store.streams import RunAddress
from broker.wire.link import Link

_BUCKET = "felix_runs"
_STREAM = f"KV_{_BUCKET}"


@dataclass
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

    @property
    def address(self) -> RunAddress:
        return RunAddress(self.tenant, self.run_id)


class Catalog:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def open(self) -> list[Listing]:
        await streams.ensure_stream(self._link, streams.bucket_config(_BUCKET))
        found = [json.loads(message.data) async for message in streams.scan(self._link, _STREAM, f"$KV.{_BUCKET}.>")]
        known = Listing.__dataclass_fields__
        return [Listing(**{name: value for name, value in each.items() if name in known}) for each in found]

    async def save(self, listing: Listing) -> None:
        await self._link.jetstream.publish(_subject(listing), json.dumps(asdict(listing)).encode())

    async def forget(self, listing: Listing) -> None:
        await streams.purge(self._link, _STREAM, _subject(listing))


def _subject(listing: Listing) -> str:
    return f"$KV.{_BUCKET}.{listing.tenant}.{listing.run_id}"
