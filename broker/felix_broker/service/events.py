"""Finds the events of a run that a receiver has yet to get. An id follows from the log, so a repeat has the same."""

import bisect
from collections.abc import Iterator
from datetime import UTC, datetime

from felix_broker.core import alerts, attention
from felix_broker.core.inert import inert
from felix_broker.core.names import service_scope
from felix_broker.core.rules import Answer
from felix_broker.service.run_handle import RunHandle
from felix_broker.store.receivers import Progress, Receiver

SETTLED_AFTER_MS = 10_000
"""A run that stays open has finished once no task has been open for this long."""


def event(event_id: str, name: str, time_ms: int, tenant: str, run: str | None, news: alerts.News) -> Answer:
    lines = [f"Run {run}: {news.text}" if run else news.text, *news.commands]
    return {
        "id": event_id,
        "event": name,
        "type": f"felix.{name}",
        "timestamp": datetime.fromtimestamp(time_ms / 1000, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
        "tenant": tenant,
        "run": run,
        "text": "\n".join(map(inert, lines)),
        "commands": news.commands,
        "data": news.data,
    }


def has_news(receiver: Receiver, handle: RunHandle, progress: Progress, now_ms: int) -> bool:
    run = handle.summary
    if run["alerted"] > progress.offset and run["alerted_ms"] >= receiver.since_ms:
        return True
    return any(_lulls(receiver, handle, progress, now_ms))


async def take_news(receiver: Receiver, handle: RunHandle, progress: Progress, now_ms: int, most: int) -> list[Answer]:
    """Moves `progress` past the events that it gives. If it raises, `progress` is of no more use."""
    found = await _logged(receiver, handle, progress, most) if handle.summary["alerted"] > progress.offset else []
    run, tenant = handle.summary, receiver.tenant
    for name, event_id, time_ms in list(_lulls(receiver, handle, progress, now_ms))[: most - len(found)]:
        progress.told[name] = event_id
        news = alerts.stalled(run, tenant, now_ms) if name == "stalled" else alerts.finished(run, tenant)
        found.append(event(event_id, name, time_ms, tenant, run["run"], news))
    return found


async def _logged(receiver: Receiver, handle: RunHandle, progress: Progress, most: int) -> list[Answer]:
    writer, found = await handle.writer(), list[Answer]()
    state, run, tenant = writer.state, writer.summary, receiver.tenant
    start = bisect.bisect_right(state.alerts, progress.offset, key=lambda alert: alert.offset)
    for offset, time_ms, name in map(state.alerts.__getitem__, range(start, len(state.alerts))):
        # The state may be ahead of the log, and nobody is told what could still be lost.
        if offset > run["offset"] or len(found) == most:
            break
        progress.offset = offset
        is_repeat = name == "finished" and progress.told.get(name) == _finish_id(handle, run)
        if name in receiver.events and time_ms >= receiver.since_ms and not is_repeat:
            record = await writer.log.record(offset)
            outcome = str(record.get("value", ""))
            news = alerts.finished(run, tenant, outcome) if name == "finished" else alerts.of_record(state, record)
            service = news.data.get("service")
            if service is None or receiver.run_id in (None, service_scope(service)):
                about = None if service else run["run"]
                found.append(event(f"evt_{handle.listing.run_id}_{offset}", name, time_ms, tenant, about, news))
    return found


def _lulls(receiver: Receiver, handle: RunHandle, progress: Progress, now_ms: int) -> Iterator[tuple[str, str, int]]:
    """The events that have no record, since they are about nothing happening. Each has its name, id and time."""
    run = handle.summary
    counts = run["tasks"]
    if "is_case" in run:
        return
    if attention.has_idle_work(run):
        # A receiver for all runs is spared those that had stalled before it came. A run's own is not.
        since_ms = max(run["moved_ms"], receiver.since_ms if receiver.run_id else 0)
        name, time_ms = "stalled", since_ms + receiver.stalled_after_ms
        event_id = f"evt_{handle.listing.run_id}_stalled_{run['moved_ms']}"
    # A swarm has no task open between its steps, and ends its run when it has an output.
    elif run["ended"] or receiver.from_manifest or counts["blocked"] or counts["claimed"] or not any(counts.values()):
        return
    else:
        name, event_id, time_ms = "finished", _finish_id(handle, run), run["moved_ms"] + SETTLED_AFTER_MS
    if name in receiver.events and receiver.since_ms <= time_ms <= now_ms and progress.told.get(name) != event_id:
        yield name, event_id, time_ms


def _finish_id(handle: RunHandle, run: Answer) -> str:
    return f"evt_{handle.listing.run_id}_finished_{run['tasks']['done']}_of_{sum(run['tasks'].values())}"
