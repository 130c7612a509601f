"""The anomaly scan. It follows the ledgers, so it knows the same after a restart, and takes no time from any turn."""

import json
from collections import defaultdict
from contextlib import aclosing
from typing import cast

from felix_broker.core import anomalies
from felix_broker.core.anomalies import Health
from felix_broker.core.evidence import Anomaly
from felix_broker.core.names import ROLLBACK
from felix_broker.core.records import TurnCounted
from felix_broker.core.services import Service
from felix_broker.service.hosting.ledgers import ledger_of
from felix_broker.service.hosting.thread import Parts
from felix_broker.store.log import RunLog
from felix_broker.store.shells import own_run
from felix_broker.wire.link import Link

SCAN_S = 5

_ANOMALIES_KEPT = 10
_QUIET_MS = 3_600_000
"""After an anomaly that nothing was done about, so that it is not told at every scan."""


class Scanning:
    def __init__(self, store: Link, tenant: str, parts: Parts) -> None:
        self._store, self._tenant, self._parts, self._control = store, tenant, parts, parts.control
        self._logs: dict[str, RunLog] = {}
        self._health = defaultdict[str, Health](Health)
        self._unscanned: set[str] = set()

    async def scan(self) -> None:
        await self._read_ledgers()
        for service_id, health in list(self._health.items()):
            health.forget_old(self._parts.now_ms())
            if service_id in self._unscanned:
                await self._scan(service_id, health)
                self._unscanned.discard(service_id)
            if health.is_empty:
                del self._health[service_id]

    async def _read_ledgers(self) -> None:
        first = ledger_of(self._parts.now_ms() - anomalies.BASELINE_MS)
        self._logs = {
            name: self._logs.get(name) or RunLog(self._store, own_run(self._tenant, name), cache_bytes=0)
            for name in self._parts.ledgers.names
            if name >= first
        }
        for run_log in self._logs.values():
            async with aclosing(run_log.replay()) as commits:
                async for commit in commits:
                    for record in commit.records:
                        if record["kind"] == "turn_counted":
                            self._health[record["service_id"]].add(cast("TurnCounted", record))
                            self._unscanned.add(record["service_id"])

    async def _scan(self, service_id: str, health: Health) -> None:
        """Under the lock, so that a verdict on one canary is never taken for one on the next."""
        async with self._control.changing:
            if (service := self._control.service_by_id(service_id)) is None:
                return
            now_ms, watched = self._parts.now_ms(), [(service.stable, 0)]
            watched += [(service.canary, service.weighted_ms)] if service.canary and service.weight else []
            for number, since_ms in watched:
                version, is_canary = await self._control.version(service.id, number), number == service.canary
                rolls_back = is_canary and version.auto_rollback
                told_ms = max((each["time_ms"] for each in service.anomalies if each["version"] == number), default=0)
                if rolls_back or now_ms > told_ms + _QUIET_MS:
                    since_ms = max(since_ms, told_ms)
                    if found := health.scan(number, is_canary, since_ms, version.cost_tolerance, now_ms):
                        service = await self._note(service, found | {"rolled_back": rolls_back})

    async def _note(self, service: Service, anomaly: Anomaly) -> Service:
        anomaly["text"] = anomalies.describe(anomaly)
        service = service.model_copy(update={"anomalies": [*service.anomalies, anomaly][-_ANOMALIES_KEPT:]})
        notice = {}
        if anomaly["rolled_back"]:
            notice[ROLLBACK + service.name] = json.dumps(anomaly | {"weight": service.weight})
            service.weight = 0
        await self._control.write({f"service/{service.name}": service, **notice})
        return service
