"""Jobs on two brokers that share NATS."""

import itertools
import json
import os
import signal

import pytest

from tests.cluster.cluster import Cluster
from tests.plugins.packages import install
from tests.support.run import eventually
from tests.support.waiting import until_gone

JOBS = """
import json

def note(name, job, **more):
    noted = {"job": name, "due": job.due_ms, "pid": os.getpid(), "broker": os.getppid(), **more}
    with open(os.environ["NOTES"], "a") as file:
        file.write(json.dumps(noted) + "\\n")

@plugin.job("tick", cron="*/2 * * * * *", tenant="Shop", timeout="8s")
async def tick(job):
    note("tick", job, runs=await job.api.request("GET", "/api/v1/runs"), tenant=job.tenant)

@plugin.job("fails", every="3s", timeout="8s")
def fails(job):
    note("fails", job)
    raise SystemExit("no stock")

@plugin.job("hangs", every="1s", timeout="4s")
def hangs(job):
    import fcntl

    with open(os.environ["NOTES"] + ".lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return note("hangs", job, alone=False)
        note("hangs", job, alone=True)
        time.sleep(600)
"""


@pytest.mark.slow
async def test_a_job_fires_once_never_overlaps_and_outlasts_failures_and_its_broker(tmp_path, monkeypatch):
    install(tmp_path / "site", "clock", JOBS)
    (file := tmp_path / "notes").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("NOTES", str(file))

    def notes(job):
        return [each for each in map(json.loads, file.read_text().splitlines()) if each["job"] == job]

    async def each_fires(times):
        wanted = {job: len(notes(job)) + times for job in ("tick", "fails", "hangs")}

        async def fired():
            return all(len(notes(job)) >= count for job, count in wanted.items())

        await eventually(fired, "every job fires again")

    with Cluster(tmp_path) as cluster:
        await cluster.start()
        await each_fires(2)
        os.kill(notes("hangs")[-1]["broker"], signal.SIGKILL)
        await each_fires(1)

    assert {each["alone"] for each in notes("hangs")} == {True}
    for job in ("tick", "fails", "hangs"):
        assert all(before["due"] < after["due"] for before, after in itertools.pairwise(notes(job)))
    assert {(each["due"] % 2000, each["tenant"], len(each["runs"])) for each in notes("tick")} == {(0, "shop", 0)}
    logged = "".join(each.read_text() for each in tmp_path.rglob("serve.log"))
    assert "clock.fails failed: SystemExit: no stock" in logged and "clock.hangs failed: it was ended" in logged
    until_gone(*(each["pid"] for each in notes("hangs")))
