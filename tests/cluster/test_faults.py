import asyncio
import signal
from contextlib import ExitStack

import pytest

from felix_agents import Refused, connect
from tests.cluster.cluster import Cluster
from tests.cluster.faults import FAULTS, cut_off_leases
from tests.cluster.load import loaded
from tests.support.run import eventually
from tests.support.waiting import until
from tests.support.webhook import Webhook

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
async def cluster(shared_cluster):
    """Whole and without runs, whatever the test before left behind."""
    await shared_cluster.start()
    async with shared_cluster.admin() as admin:
        for run in await admin.run_list():
            await admin.run_delete(run["run"])
    return shared_cluster


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault", [pytest.param(fault, marks=[pytest.mark.long] * (fault is cut_off_leases)) for fault in FAULTS]
)
async def test_a_fault_loses_and_doubles_nothing_and_costs_no_live_worker_its_claim(cluster, fault):
    async with loaded(cluster) as load:
        await fault(cluster, load)


@pytest.mark.long
@pytest.mark.timeout(900)
async def test_one_run_comes_through_every_fault_twice(cluster):
    async with loaded(cluster) as load:
        for fault in FAULTS * 2:
            await fault(cluster, load)
            await cluster.start()
            await load.flows()


@pytest.mark.slow
async def test_a_broker_that_was_replaced_while_stopped_neither_reads_nor_writes_from_its_old_state(cluster):
    async with cluster.admin() as admin:
        await admin.run_create("stale")
        async with connect(await admin.operator_token("stale"), join=False, url=cluster.urls) as operator:
            old = await operator.board_put("key", "old")
            first = await cluster.owner()
            with ExitStack() as stopped:
                stopped.enter_context(first.frozen())
                # If it heard this write too, its failed append would hold back the read, with or without a lease.
                with first.deaf():
                    new = await operator.board_put("key", "new", old.version)
                # With its successor stopped as well, only the first broker can answer what waits on its socket.
                with cluster.other_than(first).frozen():
                    read = asyncio.create_task(operator.board_get("key"))
                    await asyncio.to_thread(until, lambda: first.was_sent(b"board_get"), "the read has reached it")
                    stopped.close()
                    assert (await read).value == "new"
                    with pytest.raises(Refused, match="Merge your change"):
                        await operator.board_put("key", "stale", old.version)

            records = [record async for record in operator.log(new.version + 1)]
            assert [record["kind"] for record in records][:1] == ["owner_changed"]
            owners = [record["broker"] async for record in operator.log() if record["kind"] == "owner_changed"]
            assert len(set(owners)) == len(owners) >= 3
        assert (await admin.run_verify("stale"))["problems"] == []


@pytest.mark.slow
async def test_runs_spread_over_both_brokers_and_either_alone_creates_lists_and_deletes_them(cluster):
    async with cluster.admin() as admin:
        names = []

        async def add_run():
            names.append(name := f"spread-{len(names)}")
            await admin.run_create(name)
            async with connect(await admin.operator_token(name), join=False, url=cluster.urls) as operator:
                await operator.board_put("name", name)
            return all(broker.runs_loaded for broker in cluster.brokers)

        await eventually(add_run, "both brokers serve a run")
        for number, broker in enumerate(cluster.brokers):
            await broker.stop(signal.SIGTERM)
            await admin.run_create(f"alone-{number}")
            assert [run["run"] for run in await admin.run_list()] == [*names, f"alone-{number}"]
            await admin.run_delete(f"alone-{number}")
            assert [run["run"] for run in await admin.run_list()] == names
            for name in names:
                async with connect(await admin.operator_token(name), join=False, url=cluster.urls) as operator:
                    assert (await operator.board_get("name")).value == name
            if broker is not cluster.brokers[-1]:
                await broker.start()


@pytest.mark.slow
async def test_an_event_that_a_dead_broker_still_owed_is_delivered_by_another(cluster):
    with Webhook() as hook:
        hook.status = 503
        async with cluster.admin() as admin:
            await admin.run_create("owed")
            await admin.notify_add(hook.address, run="owed")
            async with connect(await admin.operator_token("owed"), join=False, url=cluster.urls) as operator:
                token = (await operator.agent_add("w1", "worker"))["runtime_token"]
            async with connect(token, url=cluster.urls) as runtime:
                await runtime.approval_ask("k", "{}", tool="exec")
        await hook.until_tried(1)

        await (await cluster.owner()).stop()
        hook.status = 200

        [event] = await hook.until("approval")
        assert {each.headers["webhook-id"] for each in hook.seen} == {event["id"]}
