"""Memory on a real cluster, where each broker has an index of its own."""

import asyncio
import itertools
from contextlib import AsyncExitStack

import pytest

from felix_agents import connect
from tests.cluster.cluster import Cluster

pytestmark = pytest.mark.timeout(400)


@pytest.mark.slow
async def test_an_acknowledged_item_is_recalled_through_any_broker_whatever_is_killed(tmp_path):
    async with AsyncExitStack() as parts:
        cluster = parts.enter_context(Cluster(tmp_path))
        await cluster.start()
        admin, operators, numbers = await parts.enter_async_context(cluster.admin()), [], itertools.count()
        while not all([await asyncio.to_thread(lambda each=each: each.runs_loaded) for each in cluster.brokers]):
            await admin.run_create(name := f"run-{len(operators)}")
            await admin.memory_attach(name, "notes")
            operators.append(await parts.enter_async_context(connect(await admin.operator_token(name), join=False)))

        async def every_broker_agrees():
            for writer in operators:
                word = f"word{next(numbers)}"
                [item] = {
                    each["id"] for each in await asyncio.gather(*(o.memory_remember("notes", word) for o in operators))
                }
                assert [[each["id"] for each in await o.memory_recall("notes", word)] for o in operators] == [
                    [item]
                ] * len(operators)
                await writer.memory_forget("notes", item)
                assert [await each.memory_recall("notes", word) for each in operators] == [[]] * len(operators)

        await every_broker_agrees()
        importing = asyncio.create_task(admin.memory_import("notes", [{"text": f"n{each}"} for each in range(3_000)]))
        while not (await admin.memory_spaces())[0]["items"]:
            await asyncio.sleep(0.01)
        await (await cluster.leader_of("felix_memory_default+notes")).stop()
        await importing
        await every_broker_agrees()
        for broker in cluster.brokers:
            await cluster.start()
            await broker.stop()
            await every_broker_agrees()

        exported = [each["text"] async for each in admin.memory_export("notes")]
        assert sorted(exported) == sorted(f"n{each}" for each in range(3_000))
