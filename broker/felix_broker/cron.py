"""When a schedule fires. Instants are milliseconds since the epoch, since local times repeat and skip."""

from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from felix_broker.core.names import suggest

_MACROS = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}
_FIRST_LOOK_BACK_MS = 2_000


def check_cron(text: str) -> str:
    line = _MACROS.get(text.strip().lower(), " ".join(text.split()))
    fields = line.split()
    try:
        next(CronSim(line, datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, StopIteration) as error:
        problem = str(error).lower() or "it never fires"
        raise ValueError(f'{text[:60]!r} is not a cron line ({problem}). "0 9 * * 1-5" is 09:00 on weekdays') from None
    # Only five fields get cron's rule for daylight saving, by which a time of day comes once a day.
    return " ".join(fields[1:]) if len(fields) == 6 and fields[0] == "0" else line


def check_zone(text: str) -> str:
    zones = {name.lower(): name for name in available_timezones() if name != "localtime"}
    if text.strip().lower() not in zones:
        raise ValueError(f"{text[:60]!r} is not a time zone such as Europe/Berlin.{suggest(text, zones.values())}")
    return zones[text.strip().lower()]


def firings(cron: str, zone: str, after_ms: int) -> Iterator[int]:
    for moment in CronSim(cron, datetime.fromtimestamp(after_ms // 1000, ZoneInfo(zone))):
        # From inside a repeated hour, the library can give an instant that has passed.
        if (instant_ms := round(moment.timestamp()) * 1000) > after_ms:
            after_ms = instant_ms
            yield instant_ms


def latest(cron: str, zone: str, after_ms: int, now_ms: int) -> int | None:
    """The last firing in between. It looks back in growing steps, so a long gap costs little."""
    back_ms = _FIRST_LOOK_BACK_MS
    while True:
        start_ms, found = max(now_ms - back_ms, after_ms), None
        for instant_ms in firings(cron, zone, start_ms):
            if instant_ms > now_ms:
                break
            found = instant_ms
        if found is not None or start_ms == after_ms:
            return found
        back_ms *= 2


def iso(instant_ms: int) -> str:
    return datetime.fromtimestamp(instant_ms // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
