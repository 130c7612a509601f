import asyncio
from datetime import datetime
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest

from felix_agents import Refused
from felix_broker import cron
from tests.support.run import eventually
from tests.support.webhook import Webhook

EACH_SECOND = "* * * * * *"
_UNTIL_GO = """
import asyncio
from pathlib import Path

async def work(claim):
    while not Path(claim.body).exists():
        await asyncio.sleep(0.02)
"""


def ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Havana"])
@pytest.mark.parametrize("line", ["30 2 * * *", "30 1 * * *", "@daily", "0 30 2 * * *"])
def test_a_time_of_day_fires_once_on_each_day_of_a_year_from_wherever_one_asks(zone, line):
    line, start = cron.check_cron(line), ms("2027-01-01T12:00Z")
    year = list(islice(cron.firings(line, zone, start), 365))

    days = [datetime.fromtimestamp(each / 1000, ZoneInfo(zone)).toordinal() for each in year]
    assert days == list(range(days[0], days[0] + 365))
    for fired, following in pairwise(year):
        # A broker that restarts asks from the last firing, and `schedule list` from any moment after it.
        for later_ms in (0, 1_000, 1_800_000, 3_599_000):
            assert next(cron.firings(line, zone, fired + later_ms)) == following
        assert cron.latest(line, zone, start, following - 1) == fired


async def test_the_list_shows_firings_in_utc_across_both_changes(own_desk):
    nightly = {"name": "nightly", "cron": "30 2 * * *", "timezone": "europe/berlin", "input": "Go"}
    await own_desk.deploy_function(name="reports", schedules=[nightly])

    def after(day):
        return own_desk.json("schedule", "list", "--from", day, "--count", 2)[0]["next"]

    assert after("2027-03-27T12:00") == ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]
    assert after("2027-10-30T12:00") == ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]


async def firings(desk, service, count=0, status="done"):
    """Oldest first, once so many have that status."""

    async def enough():
        found = sorted(await desk.call("thread_list", service), key=lambda each: each["thread"])
        return [found] if sum(each["status"] == status for each in found) >= count else None

    return (await eventually(enough, f"{count} firings are {status}"))[0]


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [("skip", {"running"}), ("queue", {"running"}), ("replace", {"cancelled"}), ("allow", {"running"})],
)
async def test_a_firing_that_meets_the_last_one_follows_the_overlap_policy(desk, tmp_path, overlap, expected):
    schedule = {"name": "tick", "cron": EACH_SECOND, "input": str(tmp_path / "go"), "overlap": overlap}
    service = await desk.deploy_function(_UNTIL_GO, schedules=[schedule])

    if overlap in ("skip", "queue"):
        await firings(desk, service, 1, "running")
        await asyncio.sleep(2.5)
        [listed] = await desk.call("schedule_list", service)
        assert len(await firings(desk, service)) == 1 and bool(listed["skipped"]) == (overlap == "skip")
        with pytest.raises(Refused, match="still under way"):
            await desk.call("schedule_run", service, "tick")
    else:
        await firings(desk, service, 2, *expected)
    (tmp_path / "go").touch()

    await firings(desk, service, 2)
    await desk.call("service_delete", service)


@pytest.mark.slow
async def test_a_schedule_that_keeps_failing_is_paused_and_its_receivers_are_told(desk, monkeypatch):
    source = "from felix_agents import AttemptError\n\ndef work(claim):\n    raise AttemptError('No.', retry=False)\n"
    with Webhook() as webhook:
        monkeypatch.setenv("HOOK", webhook.address)
        service = await desk.deploy_function(
            source,
            goal="Try",
            schedules=[{"name": "tick", "cron": EACH_SECOND}],
            notify=[{"events": ["stalled"], "url_env": "HOOK"}],
        )
        [event] = await webhook.until("stalled")

    [listed] = desk.json("schedule", "list", service)
    assert listed["paused"] and "5 times in a row" in listed["why"] and "tick" in str(event)
    assert len(await firings(desk, service)) == 5
    assert desk.json("schedule", "resume", service, "tick")["failures"] == 0
    await firings(desk, service, 6, "failed")
    await desk.call("service_delete", service)


async def test_a_paused_schedule_can_be_fired_by_hand(desk):
    service = await desk.deploy_function(schedules=[{"name": "yearly", "cron": "@yearly", "input": "Report"}])
    assert desk.json("schedule", "pause", service, "yearly")["paused"]

    turn = desk.json("schedule", "run", service, "yearly")

    assert (await desk.until(turn, "done"))["output"] == "Report"


@pytest.mark.slow
async def test_a_restart_doubles_no_firing_and_makes_up_only_the_latest_that_was_missed(lone_desk, own_stack):
    desk = lone_desk
    await desk.runner()
    service = await desk.deploy_function(schedules=[{"name": "tick", "cron": "*/2 * * * * *", "input": "Go"}])
    await firings(desk, service, 1)

    own_stack.kill_broker()
    killed_ms = round(datetime.now().timestamp() * 1000)
    await asyncio.sleep(5)
    own_stack.start()

    found = await firings(desk, service, 3)
    late = [each for each in found if each["created_ms"] > killed_ms]
    assert all(each["turns"] == 1 for each in found)
    assert late[0]["created_ms"] - ms(late[0]["thread"].partition("@")[2]) < 2_500
    assert ms(late[0]["thread"].partition("@")[2]) > killed_ms + 2_000
