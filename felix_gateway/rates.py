"""The limit on each tenant's requests a minute. Each gateway counts for itself."""

import time

from felix_broker.core.errors import Refused
from felix_broker.core.names import check_name
from felix_broker.core.pacing import Minutes


class TenantRates:
    def __init__(self, setting: str = "") -> None:
        """`setting` is as `600, acme=6000`: for every tenant, and for some by name. 0 is no limit."""
        self._rates: dict[str | None, int] = {}
        self._minutes = Minutes()
        for part in filter(str.strip, setting.split(",")):
            tenant, named, rate = map(str.strip, part.rpartition("="))
            try:
                if not rate.isdecimal():
                    raise ValueError
                self._rates[check_name(tenant) if named else None] = int(rate)
            except ValueError:
                advice = "Give requests a minute, as in 600 or 600,acme=6000."
                raise Refused("invalid", f"FELIX_TENANT_RATE: {part.strip()[:80]!r} is not a rate. {advice}") from None

    def count(self, tenant: str, *, is_a_caller: bool) -> None:
        """Everybody's requests use up the callers' rate. But callers must not lock out those who could stop them."""
        if not (rate := self._rates.get(tenant, self._rates.get(None))):
            return
        retry_ms = self._minutes.take(tenant, rate, now_ms := round(time.monotonic() * 1000))
        if retry_ms := retry_ms if is_a_caller else self._minutes.take(f"{tenant} people", rate, now_ms):
            message = f"The tenant {tenant} may make {rate:,} requests a minute. Slow down."
            raise Refused("rate_limited", message, {"retry_ms": retry_ms, "tenant": tenant})
