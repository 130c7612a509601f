"""Forks on a real cluster, where a run and its fork may have different brokers."""

from contextlib import AsyncExitStack

import pytest

from felix_agents import connect
from tests.cluster.cluster import Cluster

pytestmark = pytest.mark.timeout(400)


async def test_forks_of_one_run_are_whole_whichever_broker_gets_them(tmp_path):
    async with AsyncExitStack() as parts:
        cluster = parts.enter_context(Cluster(tmp_path))
        await cluster.start()
        admin = await parts.enter_async_context(cluster.admin())
        await admin.run_create("source")
        source = await parts.enter_async_context(connect(await admin.operator_token("source"), join=False))
        versions = [(await source.board_put(f"key-{number}", f"{number} " * 3_000)).version for number in range(6)]

        for count, at in enumerate(versions, 1):
            name = (await admin.run_fork("source", at, f"fork-{count}"))["run"]

            async with connect(await admin.operator_token(name), join=False) as fork:
                assert [each.value for each in await fork.board_list()] == [f"{n} " * 3_000 for n in range(count)]
            assert (await admin.run_verify(name))["problems"] == []
